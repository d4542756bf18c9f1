// The history's list of events. Older pages are added at its end, and new events at its top.
import { element, request } from "./common.js";
import { eventItem } from "./events.js";

const MAX_NEW_PAGES = 20;
const dialog = document.getElementById("history");
const [title, list, older, problem] = ["h3", ".events", ".older", ".of-events"].map((selector) => dialog.querySelector(selector));
// The current query and its items. A reply for an earlier one is ignored.
let listing = null;

const keyOf = ({ stream, id }) => JSON.stringify([stream, id]);

async function pageAt(url, signal) {
  const reply = await request(url, { signal, seconds: 20 });
  const events = await reply.json();
  signal.throwIfAborted();
  const next = reply.headers.get("Link")?.match(/<(.*)>/)[1];
  return { events, next: next && new URL(next, url) };
}

// Adds the events that are not listed yet. Existing items stay, so the scroll position is kept.
function insert(events, before) {
  for (const event of events) {
    const known = listing.items.get(keyOf(event));
    if (known) before = known.nextSibling;
    else listing.items.set(keyOf(event), list.insertBefore(eventItem(event, listing.namesCameras), before));
  }
}

async function loadNewest({ url, items, loading: { signal } }) {
  const isKnown = (event) => items.has(keyOf(event));
  const pages = [await pageAt(url, signal)];
  const leavesGap = () => items.size && pages.at(-1).next && !pages.at(-1).events.some(isKnown);
  while (leavesGap() && pages.length < MAX_NEW_PAGES) pages.push(await pageAt(pages.at(-1).next, signal));
  if (!items.size || leavesGap()) {
    items.clear();
    list.replaceChildren();
    listing.next = pages.at(-1).next;
  }
  insert(pages.flatMap(({ events }) => events), list.firstChild);
  if (!items.size) list.append(element("li", "There are none."));
}

async function loadOlder({ next, loading: { signal } }) {
  if (!next) return;
  const page = await pageAt(next, signal);
  insert(page.events, null);
  listing.next = page.next;
}

// Runs a listing's loads one at a time.
function enqueue(load) {
  const own = listing;
  own.waiting += 1;
  own.queue = own.queue.then(async () => {
    const error = await load(own).catch((fault) => fault);
    own.waiting -= 1;
    if (own !== listing) return;
    if (load === loadNewest && error?.isTemporary) own.isStale = true;
    problem.textContent = error?.message ?? "";
    older.hidden = !own.next;
  });
}

export function clearEvents() {
  listing?.loading.abort();
  listing = null;
  for (const part of [title, list, problem]) part.replaceChildren();
  older.hidden = true;
}

export function listEvents(heading, url, { namesCameras = false } = {}) {
  clearEvents();
  title.textContent = heading;
  listing = { url, namesCameras, items: new Map(), next: null, loading: new AbortController(), queue: Promise.resolve(), waiting: 0, isStale: false };
  enqueue(loadNewest);
}

// Called at each poll. Loads the newest events if there are any, or if the last load failed.
export function followEvents(hasNewEvents) {
  if (!listing) return;
  listing.isStale ||= hasNewEvents;
  if (!listing.isStale || listing.waiting) return;
  listing.isStale = false;
  enqueue(loadNewest);
}

older.onclick = () => enqueue(loadOlder);
