/** Keeps the view up to date: over a WebSocket if it can, and by polling while it cannot. */

import { find, parse } from "./dom.js";
import { showView } from "./morph.js";
import { refresh } from "./navigation.js";

const POLL_MS = 3000;
const RETRY_MS = { first: 500, longest: 30_000 };
/** The server sends something every few seconds, so a socket that is silent this long is dead. */
const SILENCE_MS = 30_000;
/** Figures that change faster than this cannot be read. */
const MIN_REDRAW_GAP_MS = 500;
const STATE_LABELS = { connecting: "Connecting", live: "Live", polling: "Polling", offline: "Reconnecting", paused: "Paused. Press Esc to resume" };

/** @type {WebSocket | undefined} */
let socket;
/** The path that is being followed, whether or not the socket is open just now. */
let followed = "";
/** @type {"connecting" | "live" | "polling" | "offline"} */
let state = "connecting";
let retryMs = RETRY_MS.first;
const timers = { retry: 0, poll: 0, silence: 0, redraw: 0 };
/** The latest rendering, which the next message's edits apply to. */
let html = "";
let isDrawn = true;
let shownAt = Date.now();
let wasStale = false;

/** Follows what the view asks for. A hidden tab follows nothing, and so draws nothing. */
function follow() {
  const wanted = document.hidden ? "" : (find("#view")?.dataset.live ?? "");
  if (wanted === followed) return;
  stop();
  followed = wanted;
  if (wanted) connect();
}

function stop() {
  drop();
  Object.values(timers).forEach(clearTimeout);
  [followed, timers.poll, timers.redraw, isDrawn, retryMs] = ["", 0, 0, true, RETRY_MS.first];
}

function drop() {
  if (!socket) return;
  const old = socket;
  socket = undefined;
  old.onmessage = old.onclose = null;
  // Closing one that is still connecting would be logged as an error.
  if (old.readyState === WebSocket.CONNECTING) old.onopen = () => old.close();
  else old.close();
}

function connect() {
  socket = new WebSocket(new URL(followed, location.href).href.replace(/^http/, "ws"));
  socket.onmessage = ({ data }) => receive(JSON.parse(data).edits);
  socket.onclose = lost;
  socket.onopen = () => expectMessageWithin(SILENCE_MS);
  // A proxy may leave an upgrade unanswered instead of refusing it.
  expectMessageWithin(POLL_MS * 2);
}

/** @param {number} ms */
function expectMessageWithin(ms) {
  clearTimeout(timers.silence);
  timers.silence = setTimeout(lost, ms);
}

function lost() {
  drop();
  clearTimeout(timers.silence);
  // At random, so that a restarted server is not met by all of its viewers at once.
  timers.retry = setTimeout(connect, retryMs * (0.5 + Math.random()));
  retryMs = Math.min(retryMs * 2, RETRY_MS.longest);
  timers.poll ||= setTimeout(poll);
}

async function poll() {
  const turn = timers.poll;
  const succeeded = isHeld() || (await refresh());
  if (timers.poll !== turn) return;
  if (succeeded && state === "offline" && !socket) {
    // The server is back, so the socket need not sit out its wait.
    clearTimeout(timers.retry);
    connect();
  }
  state = succeeded ? "polling" : "offline";
  timers.poll = setTimeout(poll, POLL_MS);
  showState();
}

/** @param {(string | [number, number])[]} edits new text, or a stretch of the old */
function receive(edits) {
  html = edits.map((edit) => (typeof edit === "string" ? edit : html.slice(...edit))).join("");
  clearTimeout(timers.poll);
  [state, timers.poll, isDrawn, retryMs] = ["live", 0, false, RETRY_MS.first];
  expectMessageWithin(SILENCE_MS);
  if (!timers.redraw) redraw();
}

function redraw() {
  timers.redraw = isDrawn ? 0 : setTimeout(redraw, MIN_REDRAW_GAP_MS);
  if (isDrawn) return;
  if (isHeld()) return showState();
  isDrawn = true;
  showView(parse(html));
}

/** A chart must not slide away under a drag, or from under a pinned tooltip. */
const isHeld = () => Boolean(find(".selection, .tooltip.pinned:not([hidden])"));

/** @param {number} seconds */
function ago(seconds) {
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

function showState() {
  const [view, indicator] = [find("#view"), find("#live-state")];
  if (!view || !indicator || document.hidden) return;
  const age = Number(view.dataset.age) + Math.floor((Date.now() - shownAt) / 1000);
  const shown = isHeld() && state !== "offline" ? "paused" : state;
  const isStale = shown !== "paused" && age > Number(view.dataset.staleAfter);
  const word = STATE_LABELS[shown];
  const text = isStale ? `${state === "offline" ? word : "Stale"}: data ${ago(age)} old` : word;
  if (indicator.textContent !== text) indicator.textContent = text;
  indicator.dataset.state = isStale && state !== "offline" ? "stale" : shown;
  // The whole page carries the service's own notices, and one of them may say why.
  if (isStale && !wasStale && state === "live") refresh();
  wasStale = isStale;
}

document.addEventListener("viewleft", stop);
document.addEventListener("viewshown", () => {
  shownAt = Date.now();
  follow();
  showState();
});
document.addEventListener("visibilitychange", follow);
if (find("#view")) setInterval(showState, 1000);
follow();
