// Fetches a Secret's value when it is asked for.
import { find, post, reasonOf } from "./dom.js";

for (const form of /** @type {NodeListOf<HTMLFormElement>} */ (document.querySelectorAll("form.secret"))) {
  const value = find("pre", HTMLElement, form);
  const button = find("button", HTMLButtonElement, form);
  /** @type {(show: boolean) => Promise<void>} */
  const reveal = async (show) => {
    value.textContent = show ? await post(form).then((response) => response.text(), reasonOf) : "";
    value.hidden = !show;
    button.textContent = show ? "Hide" : "Show";
    button.ariaExpanded = String(show);
  };
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    void reveal(Boolean(value.hidden));
  });
  // The page can no longer tell whether the user may see it.
  addEventListener("stale", () => void reveal(false));
}
