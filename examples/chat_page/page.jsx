// A chat page for the support example. Start the two in terminals of their own, and open http://127.0.0.1:8000.
//
//   gateway serve examples/support/native_agent.py --cors-origin http://127.0.0.1:8000
//   cd examples/chat_page && npm ci && npm start
import { useChat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  generateId,
  getToolName,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses,
} from "ai";
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";

const GATEWAY = "http://127.0.0.1:8088";
const API = `${GATEWAY}/ai-sdk/support`;

function Page() {
  // The chat's id is in the address, so that a reload finds the chat again.
  const [id, setId] = useState(() => location.hash.slice(1) || generateId());
  const [threads, setThreads] = useState([]);
  const listThreads = async () => setThreads((await (await fetch(`${GATEWAY}/conversations`)).json()).data);
  useEffect(() => {
    history.replaceState(null, "", `#${id}`);
    listThreads();
  }, [id]);
  return (
    <>
      <nav>
        <button onClick={() => setId(generateId())}>New chat</button>
        {threads.map((thread) => (
          <a key={thread.id} href={`#${thread.id}`} onClick={() => setId(thread.id)}>
            {thread.metadata.title || thread.id}
          </a>
        ))}
      </nav>
      <Chat key={id} id={id} onAnswer={listThreads} />
    </>
  );
}

function Chat({ id, onAnswer }) {
  const chat = useChat({
    id,
    transport: new DefaultChatTransport({ api: API }),
    sendAutomaticallyWhen: lastAssistantMessageIsCompleteWithApprovalResponses,
    onFinish: onAnswer,
  });
  const isBusy = chat.status === "submitted" || chat.status === "streaming";

  async function load() {
    const stored = await fetch(`${API}/${id}/messages`);
    if (stored.ok) chat.setMessages(await stored.json());
    return stored.ok; // a new chat is not stored yet
  }

  async function pickUp() {
    if (!(await load())) return;
    await chat.resumeStream();
    await load(); // the turn may have ended just before it could be resumed
  }

  function send(event) {
    event.preventDefault();
    chat.sendMessage({ text: event.target.elements.text.value });
    event.target.reset();
  }

  useEffect(() => void pickUp(), []);
  return (
    <main>
      {chat.messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, index) => (
            <Part key={index} part={part} answer={chat.addToolApprovalResponse} />
          ))}
        </article>
      ))}
      {chat.error && (
        <p role="alert">
          {chat.error.message} <button onClick={pickUp}>Reconnect</button>
        </p>
      )}
      <form onSubmit={send}>
        <input name="text" aria-label="Message" required autoFocus />
        <button disabled={isBusy}>Send</button>
        <button type="button" disabled={!isBusy} onClick={() => fetch(`${API}/${id}/cancel`, { method: "POST" })}>
          Stop
        </button>
      </form>
    </main>
  );
}

function Part({ part, answer }) {
  if (part.type === "text") return <div>{part.text}</div>;
  if (!isToolUIPart(part)) return null;
  return (
    <div>
      <code>
        {getToolName(part)} {JSON.stringify(part.input)}
      </code>{" "}
      {part.state === "approval-requested" && (
        <>
          <button onClick={() => answer({ id: part.approval.id, approved: true })}>Approve</button>{" "}
          <button onClick={() => answer({ id: part.approval.id, approved: false })}>Deny</button>
        </>
      )}
      {part.state === "output-available" && `→ ${JSON.stringify(part.output)}`}
      {part.state === "output-error" && `failed: ${part.errorText}`}
      {part.state === "output-denied" && "was denied"}
    </div>
  );
}

createRoot(document.getElementById("root")).render(<Page />);
