// Joins a terminal to a shell. It waits for a click, so that no link can open one.
import { FitAddon } from "../lib/fit.js";
import { Terminal } from "../lib/xterm.js";
import { find, say, sessionKey } from "./dom.js";

const place = find("#terminal", HTMLElement);
const open = find("#open", HTMLButtonElement);
const state = find("#state", HTMLElement);
const largestMessage = 16 << 10;

const terminal = new Terminal({ fontSize: 13, fontFamily: getComputedStyle(place).getPropertyValue("--mono"), scrollback: 5000, cursorInactiveStyle: "none" });
const fit = new FitAddon();
terminal.loadAddon(fit);
terminal.open(place);
terminal.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey));
new ResizeObserver(() => fit.fit()).observe(place);

/** @type {WebSocket | undefined} */
let socket;

/** @type {(message: string | Uint8Array) => void} */
function send(message) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(message);
}

/** @returns {void} */
const sendSize = () => send(JSON.stringify({ width: terminal.cols, height: terminal.rows }));
terminal.onResize(sendSize);
terminal.onData((text) => {
  const keys = new TextEncoder().encode(text);
  for (let i = 0; i < keys.length; i += largestMessage) send(keys.subarray(i, i + largestMessage));
});

/** @type {(notice: { text: string, failed?: boolean }) => void} */
function tell(notice) {
  say(state, notice.text);
  state.classList.toggle("bad", notice.failed === true);
}

open.addEventListener("click", () => {
  let toldWhy = false;
  open.disabled = true;
  terminal.reset();
  tell({ text: "Connecting…" });
  socket = new WebSocket(`wss://${location.host}${place.dataset.stream}`, ["keelson", sessionKey() || "none"]);
  socket.binaryType = "arraybuffer";
  socket.onopen = () => {
    sendSize();
    terminal.focus();
  };
  socket.onmessage = (/** @type {MessageEvent<string | ArrayBuffer>} */ { data }) => {
    if (typeof data !== "string") return terminal.write(new Uint8Array(data));
    /** @type {{ text: string, failed?: boolean, last?: boolean }} */
    const notice = JSON.parse(data);
    toldWhy = notice.last === true;
    tell(notice);
  };
  socket.onclose = () => {
    open.disabled = false;
    if (!toldWhy) tell({ text: "The connection was refused or lost. Reload the page to see why.", failed: true });
  };
});
open.disabled = false;
addEventListener("pagehide", () => socket?.close());
