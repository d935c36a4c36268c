// What every page has once signed in: the theme, the keys, and a part that keeps itself fresh.
import { find, keyName, post, reasonOf } from "./dom.js";

const signOut = find("#sign-out", HTMLFormElement);
signOut.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await post(signOut);
    localStorage.removeItem(keyName);
    location.assign("/sign-in");
  } catch (error) {
    Object.assign(find("#stale", HTMLElement), { hidden: false, textContent: reasonOf(error) });
  }
});

find("#theme", HTMLButtonElement).addEventListener("click", () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem("theme", root.dataset.theme);
});

for (const control of document.querySelectorAll("[data-submit]")) {
  control.addEventListener("change", () => control.closest("form")?.requestSubmit());
}

// A namespace that is picked from the suggestions is shown at once. One that is typed waits for Enter, so that no other typing is lost.
const namespace = document.getElementById("namespace");
if (namespace instanceof HTMLInputElement) {
  namespace.addEventListener("input", (event) => {
    if (!(event instanceof InputEvent) || event.inputType === "insertReplacementText") namespace.form?.requestSubmit();
  });
  if (new URLSearchParams(location.search).has("namespace")) localStorage.setItem("namespace", namespace.value);
}
const remembered = localStorage.getItem("namespace");
for (const link of /** @type {NodeListOf<HTMLAnchorElement>} */ (document.querySelectorAll("a[data-namespaced]"))) {
  if (remembered) link.search = String(new URLSearchParams({ namespace: remembered }));
}

let lastKey = "";
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || (event.target instanceof Element && event.target.matches("input, select, textarea"))) return;
  const target = document.querySelector(lastKey === "g" ? `[data-key="${CSS.escape(event.key)}"]` : event.key === "/" ? "#filter" : ":not(*)");
  lastKey = event.key;
  if (!(target instanceof HTMLElement)) return;
  event.preventDefault();
  target.focus();
  target.click();
});

const live = document.getElementById("live");
if (live) void (await import("./live.js")).keepFresh(live);
