// What the other scripts share.

/**
 * Finds an element that the page's template has.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} within
 * @returns {T}
 */
export function find(selector, type, within = document) {
  const element = within.querySelector(selector);
  if (!(element instanceof type)) throw new Error(`the page has no ${selector}`);
  return element;
}

/** @type {(milliseconds: number) => Promise<void>} */
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Sets a message of the server's, which has commands between backticks.
 * @param {Element} element
 * @param {string} text
 */
export function say(element, text) {
  element.replaceChildren(...text.trim().split("`").map((piece, i) => (i % 2 ? Object.assign(document.createElement("code"), { textContent: piece }) : piece)));
}

// The cookie also goes to the host's other ports, so a sign-in has a second secret. Storage is this origin's alone.
export const keyName = "Keelson-Key";

/** @returns {string} */
export const sessionKey = () => localStorage.getItem(keyName) ?? "";

/**
 * Fetches the page of the present address, or the page that says why not.
 * @param {AbortSignal} [signal]
 * @returns {Promise<{ response: Response, page: Document }>}
 */
export async function fetchPage(signal) {
  const response = await fetch(location.href, { headers: { Accept: "text/html", [keyName]: sessionKey() }, signal });
  return { response, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

/**
 * Fetches, and throws what the server says if it refuses.
 * @param {string} url
 * @param {RequestInit} [options]
 * @returns {Promise<Response>}
 */
export async function ask(url, options) {
  const response = await fetch(url, { ...options, headers: { [keyName]: sessionKey() } });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** @type {(form: HTMLFormElement, signal?: AbortSignal) => Promise<Response>} */
export function post(form, signal) {
  const body = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  // A field may be named as any property of the form, and hide it.
  return ask(Element.prototype.getAttribute.call(form, "action") ?? "", { method: "POST", body, signal });
}

/** @type {(error: unknown) => string} */
export const reasonOf = (error) => (error instanceof Error && !(error instanceof TypeError) ? error.message : "The server does not answer.");

/**
 * Yields the text of an answer as it comes.
 * @param {Response} response
 * @returns {AsyncGenerator<string>}
 */
export async function* textOf(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let part; (part = await reader?.read()) && !part.done; ) yield part.value;
}

const keptCharacters = 1 << 20;

/**
 * Adds to a view of output, without terminals' colours. It keeps the end, and follows that unless the reader has scrolled up.
 * @param {HTMLElement} view
 * @param {string} text
 */
export function append(view, text) {
  const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 24;
  view.append(text.replace(/\x1b\[[\d;]*[mK]/g, "").slice(-keptCharacters));
  let size = Number(view.childNodes.length > 1 && view.dataset.size) + (view.lastChild?.textContent?.length ?? 0);
  for (let first; size > keptCharacters && (first = view.firstChild); first.remove()) size -= first.textContent?.length ?? 0;
  view.dataset.size = String(size);
  if (atEnd) view.scrollTop = view.scrollHeight;
}
