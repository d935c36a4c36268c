// Trades the secret in the link's fragment for a cookie.
import { ask, find, reasonOf, say } from "./dom.js";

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
    await ask(location.pathname, { method: "POST", body: new URLSearchParams({ link }) });
    location.replace("/");
  } catch (error) {
    say(reason, reasonOf(error));
  }
}

addEventListener("hashchange", signIn);
await signIn();
