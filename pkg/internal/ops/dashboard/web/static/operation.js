// Runs an operation's form, and shows its output as it comes.
import { append, find, post, reasonOf, say, textOf } from "./dom.js";

/** @typedef {{ error?: string, warnings?: string[], next?: string }} End */

const form = find("#operation", HTMLFormElement);
const [run, stop] = [find("#run", HTMLButtonElement), find("#stop", HTMLButtonElement)];
const [output, notes, state] = [find("#output", HTMLElement), find("#notes", HTMLElement), find("#state", HTMLElement)];
let running = new AbortController();

/** @type {(tone: string, text: string) => void} */
function note(tone, text) {
  const item = Object.assign(document.createElement("li"), { className: tone });
  say(item.appendChild(document.createElement("div")), text);
  notes.append(item);
}

/** @returns {Promise<End>} */
async function follow() {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const text of textOf(await post(form, running.signal))) {
    const lines = (rest + text).split("\n");
    rest = lines.pop() ?? "";
    /** @type {{ output?: string, end?: End }[]} */
    const parts = lines.map((line) => JSON.parse(line));
    append(output, parts.map((part) => decoder.decode(Uint8Array.from(atob(part.output ?? ""), (c) => c.charCodeAt(0)), { stream: true })).join(""));
    const end = parts.at(-1)?.end;
    if (end) return end;
  }
  throw new Error("The server has stopped answering. It may be half done.");
}

/** @type {(busy: boolean, tone: string, text: string) => void} */
function show(busy, tone, text) {
  run.disabled = busy;
  stop.hidden = !busy;
  state.className = `badge ${tone}`;
  state.textContent = text;
  find("#outcome", HTMLElement).hidden = false;
}

stop.addEventListener("click", () => running.abort(new Error("You have stopped it. What it had done stays done.")));
addEventListener("beforeunload", (event) => {
  if (!stop.hidden) event.preventDefault();
});
addEventListener("submit", async (event) => {
  if (event.target !== form) return;
  event.preventDefault();
  running = new AbortController();
  output.replaceChildren();
  notes.replaceChildren();
  show(true, "warn", "Running");
  /** @type {End} */
  const end = await follow().catch((error) => ({ error: reasonOf(error) }));
  show(false, end.error ? "bad" : "good", end.error ? "Failed" : "Done");
  if (end.error) note("bad", end.error);
  for (const warning of end.warnings ?? []) note("warn", `Warning: ${warning}`);
  if (end.next) note("next", `Next: ${end.next}`);
  const confirm = document.getElementById("confirm");
  if (confirm instanceof HTMLInputElement) confirm.value = "";
  notes.scrollIntoView({ block: "nearest" });
});
