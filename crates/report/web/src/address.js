// The reader's choices, kept in the URL's fragment so that a reload, Back and a link all keep them:
// `#files?from=0.5&to=1&filter=sst&file=/db/7.sst&theme=dark`.

/** @typedef {Record<string, string | null>} Choices null takes a choice out */

/** Browsers refuse more than about 100 changes of the URL in ten seconds, and a wheel makes more. */
const [WRITE_WINDOW, PROMPT_WRITES, WRITE_DELAY] = [10_000, 40, 250];

export const address = {
  view: "",
  choices: new URLSearchParams(),
  /** Called after each change. */
  changed: () => {},
};

/** The gesture that made the present entry of the history. @type {unknown} */
let lastGesture = null;
let recentWrites = 0;
/** @type {ReturnType<typeof setTimeout> | undefined} */
let delayedWrite;

/** Takes the choices from the URL. */
export function readAddress() {
  clearTimeout(delayedWrite);
  [delayedWrite, lastGesture] = [undefined, null];
  const [view, ...query] = location.hash.slice(1).split("?");
  address.view = view;
  address.choices = new URLSearchParams(query.join("?"));
  address.changed();
}

/** @param {string} name */
export const chosen = (name) => address.choices.get(name);

/** The fragment that has the present choices with some changes. @param {Choices} changes */
export function fragmentWith({ view, ...changes }) {
  const choices = new URLSearchParams(address.choices);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) choices.delete(name);
    else choices.set(name, value);
  }
  const query = choices.toString().replaceAll("%2F", "/").replaceAll("%2C", ",");
  return `#${view ?? address.view}${query && `?${query}`}`;
}

/**
 * Changes some choices. The steps of one gesture, such as typing a word, share an entry of the history.
 * @param {Choices} changes @param {unknown} [gesture]
 */
export function choose(changes, gesture) {
  if (fragmentWith(changes) === fragmentWith({})) return address.changed();
  const continues = gesture !== undefined && gesture === lastGesture;
  if (!continues && delayedWrite) writeAddress("replaceState");
  lastGesture = gesture;
  takeChanges(changes);
  if (continues) replaceAddress();
  else writeAddress("pushState");
  address.changed();
}

/** Notes what a view chose for the reader, without a new entry or a new drawing. @param {Choices} changes */
export function remember(changes) {
  if (fragmentWith(changes) === fragmentWith({})) return;
  takeChanges(changes);
  replaceAddress();
}

/** @param {Choices} changes */
function takeChanges(changes) {
  address.choices = new URLSearchParams(fragmentWith(changes).split("?")[1]);
  address.view = changes.view ?? address.view;
}

function replaceAddress() {
  if (recentWrites < PROMPT_WRITES) writeAddress("replaceState");
  else delayedWrite ??= setTimeout(() => writeAddress("replaceState"), WRITE_DELAY);
}

/** @param {"pushState" | "replaceState"} method */
function writeAddress(method) {
  clearTimeout(delayedWrite);
  delayedWrite = undefined;
  history[method](null, "", new URL(fragmentWith({}), location.href));
  recentWrites++;
  setTimeout(() => recentWrites--, WRITE_WINDOW);
}
