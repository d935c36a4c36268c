// Follows a container's log, from one run of it to the next.
import { append, ask, find, pause, reasonOf, say, textOf } from "./dom.js";

const view = find("#log", HTMLElement);
const state = find("#state", HTMLElement);
const againAfter = 4000;

const replayTime = 1500;

// Each line starts with the time at which it was written, which tells one run's lines from another's that say the same.
const stamp = /^\d{4}-\S+ /;
let lastShown = "";

/**
 * Each answer starts with the last lines again. What is shown stays if the answer is of the same run, so that a reader keeps their place.
 * @returns {Promise<void>}
 */
async function follow() {
  const response = await ask(view.dataset.stream ?? "");
  const startAfresh = () => {
    view.replaceChildren();
    [lastShown, repeating] = ["", false];
    say(state, "Following. It has printed nothing yet.");
  };
  let [rest, first, repeating] = ["", true, lastShown !== ""];
  const silence = setTimeout(startAfresh, repeating ? replayTime : 0); // a new run that prints nothing
  try {
    for await (const text of textOf(response)) {
      clearTimeout(silence);
      const lines = (rest + text).split("\n");
      rest = lines.pop() ?? "";
      let fresh = "";
      for (const line of lines) {
        if (first && !stamp.test(line)) throw new Error(gone);
        if (first && line > lastShown) startAfresh();
        first = false;
        if (repeating) repeating = line !== lastShown;
        else [fresh, lastShown] = [fresh + line.replace(stamp, "") + "\n", line];
      }
      if (!fresh) continue;
      append(view, fresh);
      say(state, "Following.");
    }
    if (first && rest && !stamp.test(rest)) throw new Error(gone);
    if (rest && rest !== lastShown) {
      if (first) startAfresh();
      append(view, (lastShown = rest).replace(stamp, ""));
    }
  } finally {
    clearTimeout(silence);
  }
}

// The kubelet answers with its runtime's error, and not with a log, if the container has been removed.
const gone = "The node no longer has the log of that run.";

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
