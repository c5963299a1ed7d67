// Every page works without this file. It adds live updates, selection, shortcuts and the theme switch.
"use strict";

const INTERVAL = 3000;
const root = document.documentElement;
const all = (selector) => [...document.querySelectorAll(selector)];

root.classList.add("scripted");
root.dataset.theme = localStorage.getItem("potatoq-theme") ?? "";

// Live updates

let paused = sessionStorage.getItem("potatoq-paused") === "true";
let trouble = "";

// An update could take ticked jobs off the page, or change text that is about to be copied.
const isHeld = () => all("[name=id]:checked").length > 0 || !getSelection().isCollapsed;

function showStatus() {
  const button = document.getElementById("live");
  if (!button) return;
  const status = paused ? "Paused" : trouble || (isHeld() ? "Held" : "Live");
  if (button.dataset.status !== status) button.textContent = button.dataset.status = status;
}

// Changes only what differs, so focus, scroll positions and open tracebacks stay as they are.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(parent, fresh) {
  const unmatched = Map.groupBy(parent.childNodes, identity);
  const pairs = [...fresh.childNodes].map((node) => [unmatched.get(identity(node))?.shift(), node]);
  for (const node of [...unmatched.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const [old, node] of pairs) {
    if (old) morph(old, node);
    if (old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? node, next);
  }
}

// A button that now does something else is another button: focus must not pass from Cancel to Delete.
const identity = (node) => [node.nodeName, node.id, node.dataset?.key, node.getAttribute?.("formaction")].join();

async function refresh() {
  const response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(15000) });
  if (response.type === "opaqueredirect" || [401, 403].includes(response.status)) return "Signed out";
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("#page");
  if (response.status >= 500 || !fresh) return "Stale";
  if (paused || isHeld()) return "";
  const focused = document.activeElement;
  morph(document.getElementById("page"), fresh);
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // its row moved
  showSelection();
  return "";
}

async function poll() {
  if (!paused && !document.hidden && !isHeld()) trouble = await refresh().catch(() => "Offline");
  showStatus();
  if (trouble !== "Signed out") setTimeout(poll, INTERVAL);
}

// Selection

function showSelection() {
  const every = document.getElementById("every");
  if (!every) return;
  const ticked = all("[name=id]:checked").length;
  every.checked = ticked > 0 && ticked === all("[name=id]").length;
  every.indeterminate = ticked > 0 && !every.checked;
  document.getElementById("ticked").textContent = `${ticked} selected`;
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "every") for (const box of all("[name=id]")) box.checked = target.checked;
  showSelection();
  showStatus();
});

// Buttons and keys

document.addEventListener("click", ({ target }) => {
  if (target.closest("#live")) {
    sessionStorage.setItem("potatoq-paused", (paused = !paused));
    showStatus();
  } else if (target.closest("#theme")) {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const chosen = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    localStorage.setItem("potatoq-theme", (root.dataset.theme = chosen === system ? "" : chosen));
  }
});

function moveBy(step) {
  const links = all("main tbody th a");
  const row = document.activeElement.closest("tr");
  links[links.findIndex((link) => row?.contains(link)) + step]?.focus();
}

const shortcuts = {
  "/": () => document.getElementById("find").focus(),
  j: () => moveBy(1),
  k: () => moveBy(-1),
  x: () => document.activeElement.closest("tr")?.querySelector("[name=id]")?.click(),
};

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("select, input:not([type=checkbox])");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !shortcuts[event.key]) return;
  event.preventDefault();
  shortcuts[event.key]();
});

document.addEventListener("DOMContentLoaded", () => {
  const address = new URL(location);
  for (const name of ["did", "n"]) address.searchParams.delete(name); // a reload shouldn't repeat the notice
  history.replaceState(null, "", address);
  showStatus();
  if (document.getElementById("live")) setTimeout(poll, INTERVAL);
});
