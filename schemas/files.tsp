import "./common.tsp";
