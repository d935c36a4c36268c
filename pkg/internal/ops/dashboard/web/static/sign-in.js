// Trades the secret in the link's fragment for a cookie and a key.
import { ask, find, keyName, reasonOf, say } from "./dom.js";

/** @returns {Promise<void>} */
async function signIn() {
  const link = location.hash.slice(1);
  if (!link || location.pathname !== "/sign-in") return;
  history.replaceState(null, "", location.pathname);
  const reason = find("#reason", HTMLElement);
  const fix = find("#fix", HTMLElement);
  say(reason, "Signing in…");
  fix.hidden = true;
  try {
    const response = await ask(location.pathname, { method: "POST", body: new URLSearchParams({ link }) });
    localStorage.setItem(keyName, response.headers.get(keyName) ?? "");
    location.replace("/");
  } catch (error) {
    say(reason, reasonOf(error));
  }
}

addEventListener("hashchange", signIn);
await signIn();
