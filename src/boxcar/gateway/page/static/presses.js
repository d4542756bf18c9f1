// One press of a button makes one change, even if it is a double click.
let hasActed = false;

// The first click may have closed its form, so the second is ignored, whatever it lands on.
addEventListener("click", (event) => {
  hasActed &&= event.detail > 1;
  if (!hasActed) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

// Makes a handler for a click or a submit. It ignores presses while its action runs.
export function oncePerPress(action) {
  let isRunning = false;
  return async (event) => {
    event.preventDefault();
    hasActed = true;
    if (isRunning) return;
    isRunning = true;
    try {
      await action();
    } finally {
      isRunning = false;
    }
  };
}
