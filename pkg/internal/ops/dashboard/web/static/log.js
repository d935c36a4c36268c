// Follows a container's log, from one run of it to the next.
import { append, ask, find, pause, reasonOf, say, textOf } from "./dom.js";

const view = find("#log", HTMLElement);
const state = find("#state", HTMLElement);
const againAfter = 4000;

/**
 * Each answer starts with the last lines again. What is shown stays until the answer differs from it, so that a reader keeps their place.
 * @returns {Promise<void>}
 */
async function follow() {
  const response = await ask(view.dataset.stream ?? "");
  const shown = view.textContent ?? "";
  /** @type {string | undefined} */
  let repeated = "";
  if (!shown) say(state, "Following. It has printed nothing yet.");
  for await (let text of textOf(response)) {
    if (repeated !== undefined) {
      repeated += text;
      if (shown.startsWith(repeated)) continue;
      view.replaceChildren();
      [text, repeated] = [repeated, undefined];
    }
    append(view, text);
    say(state, "Following.");
  }
}

/** @returns {Promise<never>} */
async function keepFollowing() {
  for (;;) {
    const failure = await follow().then(() => "", reasonOf);
    say(state, failure || "That run has ended. A later one will show here.");
    state.classList.toggle("bad", failure !== "");
    await pause(againAfter);
  }
}

void keepFollowing();
