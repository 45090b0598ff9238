import "./responses.tsp";
import "./chat.tsp";
import "./completions.tsp";
import "./messages.tsp";
import "./embeddings.tsp";
import "./images.tsp";
import "./listing.tsp";
