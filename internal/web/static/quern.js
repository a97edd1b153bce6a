// @ts-check
// Every page works without this. It keeps pages fresh, and adds three keys.
"use strict";

const everyMillis = 5000;

/** @type {(selector: string, within?: ParentNode) => HTMLElement[]} */
const all = (selector, within = document) => /** @type {HTMLElement[]} */ ([...within.querySelectorAll(selector)]);

/** @param {HTMLElement} part */
function isInUse(part) {
  const selection = getSelection();
  const focused = document.activeElement;
  return (focused !== null && part.contains(focused) && !(focused instanceof HTMLAnchorElement)) ||
    (selection !== null && !selection.isCollapsed && selection.containsNode(part, true)) ||
    all("details[open]", part).length > 0 || all(".source, pre", part).some((box) => box.scrollLeft > 0);
}

/** @param {Document} fresh */
function replaceParts(fresh) {
  for (const part of all("main [data-live]")) {
    const next = fresh.getElementById(part.id);
    if (next === null || part.isEqualNode(next) || isInUse(part)) continue;
    const href = part.contains(document.activeElement) ? document.activeElement?.getAttribute("href") : null;
    part.replaceWith(next);
    all("a", next).find((link) => link.getAttribute("href") === href)?.focus({ preventScroll: true });
  }
  const [pages] = all("header");
  const [freshPages] = all("header", fresh);
  if (!pages.isEqualNode(freshPages) && !pages.contains(document.activeElement)) pages.replaceWith(freshPages);
}

/**
 * Resolves to null if the server has gone.
 * @param {string} method
 * @returns {Promise<Response | null>}
 */
async function ask(method) {
  // A URL with a password in it cannot be fetched.
  const answer = await fetch(location.origin + location.pathname + location.search, { method }).catch(() => null);
  all("#gone")[0].hidden = answer !== null;
  return answer;
}

async function keepFresh() {
  const wanted = /** @type {HTMLInputElement} */ (all("#refresh input")[0]);
  if (wanted.checked && !document.hidden) {
    const answer = await ask("GET");
    const text = answer?.ok ? await answer.text().catch(() => "") : "";
    if (text !== "") replaceParts(new DOMParser().parseFromString(text, "text/html"));
  }
  setTimeout(keepFresh, everyMillis);
}

async function awaitPending() {
  const answer = await ask("HEAD");
  if (answer !== null && !answer.headers.has("Quern-Pending")) location.reload();
  else setTimeout(awaitPending, 1000);
}

/**
 * Goes to the next run of lines of a class, past the lines without code that lie within it.
 * @param {string} name
 */
function jump(name) {
  const lines = all(".source > [id]").filter((line) => line.className !== "");
  const starts = lines.filter((line, i) => line.classList.contains(name) && !lines[i - 1]?.classList.contains(name));
  const next = starts.find((line) => Number(line.id.slice(1)) > Number(location.hash.slice(2))) ?? starts[0];
  if (next) location.replace("#" + next.id);
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement) return;
  const [search] = all("input[type=search]");
  if (event.key === "/" && search) {
    event.preventDefault();
    search.focus();
  }
  if (event.key === "n") jump("never");
  if (event.key === "r") jump("rare");
});

if (document.body.hasAttribute("data-live")) {
  all("#refresh")[0].hidden = false;
  setTimeout(keepFresh, everyMillis);
}
if (all("#pending").length > 0) awaitPending();
