// Fetches the page that the address names, with the key that a navigation cannot send, and puts it in this one's place.
import { fetchPage, find, pause, reasonOf } from "./dom.js";

const againAfter = 5000;

/** @returns {Promise<boolean>} whether to try again */
async function load() {
  const { response, page } = await fetchPage();
  document.title = page.title;
  document.body.replaceWith(document.adoptNode(page.body));
  // A script may measure what these sheets lay out.
  await Promise.all([...document.body.querySelectorAll("link")].map((sheet) => new Promise((resolve) => (sheet.onload = sheet.onerror = resolve))));
  if (location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
  await Promise.all([...page.head.querySelectorAll("script[type=module]")].map((script) => import(script.getAttribute("src") ?? "")));
  return response.headers.has("Refresh");
}

const again = await load().catch((error) => {
  Object.assign(find("#stale", HTMLElement), { hidden: false, textContent: reasonOf(error) });
  return true;
});
document.documentElement.ariaBusy = null;
if (again) {
  await pause(againAfter);
  location.reload();
}
