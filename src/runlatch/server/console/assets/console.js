// Keeps the page fresh, and adds a few keys. Every page works without it.
"use strict";

const POLL_MS = 2000;
const byId = (id) => document.getElementById(id);
const title = document.title;

class SignedOut extends Error {}

async function get(address) {
  const response = await fetch(address, { redirect: "manual", signal: AbortSignal.timeout(15000) });
  if (response.type === "opaqueredirect") throw new SignedOut();
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

async function getPage(address) {
  return new DOMParser().parseFromString(await (await get(address)).text(), "text/html");
}

function pill(text) {
  return Object.assign(document.createElement("span"), { className: "pill", textContent: text });
}

function showCounts(counts) {
  for (const badge of document.querySelectorAll("[data-count]")) badge.textContent = counts[badge.dataset.count];
  document.title = counts.requests ? `(${counts.requests}) ${title}` : title;
}

// No row is removed or reordered, and a new one joins at the end: nothing moves under a click.
async function freshenQueue(queue) {
  const fresh = await getPage(location.href);
  for (const row of queue.querySelectorAll(":scope > :not(.gone)")) {
    const standing = fresh.getElementById(row.id)?.querySelector("[data-fresh]");
    row.classList.toggle("gone", !standing);
    row.querySelector("[data-fresh]").replaceChildren(...(standing?.childNodes ?? [pill("no longer waiting")]));
  }
  queue.append(...[...fresh.getElementById("queue").children].filter((row) => !byId(row.id)));
  const pages = fresh.getElementById("pages");
  if (pages.innerHTML !== byId("pages").innerHTML) byId("pages").replaceWith(pages);
}

// The form stays, with what was typed in it.
function freshenRequest(answer, { state, status }) {
  if (state === answer.dataset.state) return;
  answer.dataset.state = state;
  byId("status").replaceChildren(pill(status));
  const link = Object.assign(document.createElement("a"), {
    href: `/requests/${answer.dataset.request}`,
    textContent: "Reload",
  });
  const news = { pending: "Another reviewer has answered.", spent: "The agent has used the approval." };
  byId("changed").replaceChildren(news[status] ?? `This request is now ${status}.`, " ", link);
  byId("changed").hidden = false;
  if (status !== "pending") for (const button of answer.querySelectorAll("button")) button.disabled = true;
}

async function poll() {
  const answer = byId("answer");
  try {
    const news = await (await get(answer ? `/live?request=${answer.dataset.request}` : "/live")).json();
    showCounts(news.counts);
    if (answer) freshenRequest(answer, news);
    if (byId("queue") && !document.hidden) await freshenQueue(byId("queue"));
    byId("connection").textContent = "";
  } catch (error) {
    byId("connection").textContent =
      error instanceof SignedOut
        ? "You are signed out, so this page is no longer live. Reload it to sign in."
        : "The server does not answer, so this page may be out of date. Trying again…";
  }
  setTimeout(poll, POLL_MS);
}

// A page of a search does a fixed amount of work. Go on until there is something to show.
async function searchOn() {
  const isWhole = !new URLSearchParams(location.search).has("before");
  let next;
  while ((next = document.querySelector("[data-searching]:has(.empty) [rel=next]"))) {
    const fresh = await getPage(isWhole ? `${next.href}&whole=1` : next.href);
    byId("results").replaceWith(fresh.getElementById("results"));
  }
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const step = { j: 1, k: -1 }[event.key];
  const rows = [...document.querySelectorAll("[data-row]")];
  const next = step
    ? rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]
    : event.key === "/" && document.querySelector(".filters input");
  if (next) {
    event.preventDefault();
    next.focus();
  }
}

if (document.querySelector("[data-live]")) {
  document.addEventListener("keydown", onKey);
  showCounts(
    Object.fromEntries([...document.querySelectorAll("[data-count]")].map((b) => [b.dataset.count, b.textContent])),
  );
  setTimeout(poll, POLL_MS);
  searchOn().catch(() => {}); // its link stays on the page
}
