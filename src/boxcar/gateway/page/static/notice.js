// The one notice at the top of the page. It shows the server's state, and clears itself.
const NEWS_SECONDS = 10;
const notice = document.getElementById("notice");
const faults = new Map();
let news = "";
let timer = 0;

function show() {
  const fault = [...faults.values()].find(Boolean);
  const text = fault ?? news;
  if (notice.textContent !== text) notice.textContent = text;
  notice.classList.toggle("fault", Boolean(fault));
}

// Shows a fault until the same `watcher` reports an empty message.
export function reportFault(watcher, message) {
  faults.set(watcher, message);
  show();
}

export function announce(message) {
  news = message;
  show();
  clearTimeout(timer);
  if (message) timer = setTimeout(announce, 1000 * NEWS_SECONDS, "");
}
