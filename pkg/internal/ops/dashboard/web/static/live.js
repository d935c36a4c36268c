// Asks for the page again and again, and changes what differs.
import { Idiomorph } from "../lib/idiomorph.js";
import { fetchPage, find, pause } from "./dom.js";

const shortestPause = 2000;
const patience = 40000;

/** @returns {Promise<void>} */
async function drawCharts() {
  if (document.querySelector(".chart")) (await import("./charts.js")).draw();
}

/**
 * @param {HTMLElement} live
 * @returns {Promise<string>} why it could not, if so
 */
async function refresh(live) {
  const { response, page } = await fetchPage(AbortSignal.timeout(patience));
  if (response.status === 401) location.reload();
  const fresh = page.getElementById("live");
  if (!fresh) return page.getElementById("reason")?.textContent ?? `The server answers ${response.status}.`;
  Idiomorph.morph(live, fresh, {
    callbacks: {
      beforeNodeMorphed(/** @type {Node} */ was, /** @type {Node} */ now) {
        if (!(was instanceof HTMLElement && now instanceof HTMLElement && was.matches(".chart"))) return true;
        was.dataset.points = now.dataset.points;
        was.ariaLabel = now.ariaLabel;
        return false;
      },
    },
  });
  await drawCharts();
  return "";
}

/**
 * A page that takes long is asked for less often, and a hidden one not at all.
 * @param {HTMLElement} live
 * @returns {Promise<never>}
 */
export async function keepFresh(live) {
  const stale = find("#stale", HTMLElement);
  await drawCharts();
  for (let took = 0, since = new Date(); ; ) {
    await pause(Math.min(shortestPause + 2 * took, patience / 4));
    if (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    const started = performance.now();
    const failure = await refresh(live).catch(() => "The server does not answer.");
    took = performance.now() - started;
    stale.hidden = !failure;
    if (!failure) since = new Date();
    else {
      stale.textContent = `This is how it was at ${since.toLocaleTimeString()}. ${failure}`;
      dispatchEvent(new Event("stale"));
    }
  }
}
