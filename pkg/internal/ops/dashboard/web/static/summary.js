// Fetches a Secret's value when it is asked for.
import { find, post, reasonOf } from "./dom.js";

for (const form of /** @type {NodeListOf<HTMLFormElement>} */ (document.querySelectorAll("form.secret"))) {
  const value = find("pre", HTMLElement, form);
  const button = find("button", HTMLButtonElement, form);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const show = value.hidden;
    value.textContent = show ? await post(form).then((response) => response.text(), reasonOf) : "";
    value.hidden = !show;
    button.textContent = show ? "Hide" : "Show";
    button.ariaExpanded = String(show);
  });
}
