"use strict";
// The server renders everything. This fetches the page again, and brings the old one
// in line with it. Without it, the forms and links still work.

const refreshEvery = 2000;
// A row that has gone keeps its place for so long, in case someone was reaching for it.
const linger = 10000;
const byId = (id) => document.getElementById(id);
const live = byId("live"), dialog = byId("confirm"), notice = byId("notice");
let query = live.dataset.query; // the list that the reader has chosen
let requests = 0, shown = 0; // so that a late response never replaces a newer one
let noticeTimer;

// morph makes old look like fresh. It keeps every node that it can, and with them
// the focus, the selection and the scroll position. A node with an id only ever
// stands for that id, so a button never comes to mean another record. Rows move
// only if tidy is set, which the reader asks for by choosing a list.
function morph(old, fresh, tidy) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old.hasAttribute("data-steady") && !tidy && inSight(old)) {
    morphRows(old, fresh);
    return;
  }
  const name = (node) => node.getAttribute?.("id") ?? node.nodeName;
  const unused = Map.groupBy(old.childNodes, name);
  const children = [...fresh.childNodes].map((child) => {
    const twin = unused.get(name(child))?.shift();
    if (twin) morph(twin, child, tidy);
    return twin ?? child;
  });
  for (const rest of unused.values()) rest.forEach((node) => node.remove());
  let at = old.firstChild;
  for (const child of children) {
    if (child === at) at = at.nextSibling;
    else old.insertBefore(child, at);
  }
}

const inSight = (rows) => rows.contains(document.activeElement) || (!document.hidden && rows.getBoundingClientRect().top < innerHeight);

// morphRows leaves each row where it is. One that has gone is struck out, and its
// buttons do nothing. After a while a new row may take its place.
function morphRows(old, fresh) {
  const added = new Map([...fresh.children].map((row) => [row.id, row]));
  for (const row of old.children) {
    if (added.has(row.id)) {
      morph(row, added.get(row.id), false);
      added.delete(row.id);
    } else if (!row.dataset.gone) {
      row.dataset.gone = Date.now();
      row.querySelectorAll("button, a").forEach((control) => control.setAttribute("aria-disabled", "true"));
    }
  }
  const vacant = (row) => Date.now() - row.dataset.gone > linger && !row.contains(document.activeElement);
  for (const row of added.values()) {
    const place = [...old.children].find(vacant);
    if (place) place.replaceWith(row);
    else old.append(row);
  }
  while (old.lastElementChild && vacant(old.lastElementChild)) old.lastElementChild.remove();
}

// load fetches the page and returns it.
async function load({ extra = "", tidy = false, ...options } = {}) {
  const request = ++requests;
  const url = new URL(location.origin);
  url.pathname = location.pathname;
  url.search = query + extra;
  const response = await fetch(url, { signal: AbortSignal.timeout(15000), ...options });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("live");
  if (!fresh) throw new Error(`the answer, with status ${response.status}, is not this page`);
  if (request < shown) return page;
  shown = request;
  // A page that got shorter would scroll by itself.
  document.body.style.minHeight = `${scrollY + innerHeight}px`;
  const focused = document.activeElement;
  morph(live, fresh, tidy);
  if (focused !== document.activeElement) (focused.isConnected ? focused : live.querySelector("[aria-current]")).focus({ preventScroll: true });
  document.title = page.title;
  byId("stale").hidden = true;
  return page;
}

async function refresh(tidy) {
  try {
    await load({ tidy });
  } catch (error) {
    byId("stale").textContent = `This member does not answer (${error.message}). The page is as of ${live.dataset.time}.`;
    byId("stale").hidden = false;
  }
}

async function keepFresh() {
  await refresh(false);
  setTimeout(keepFresh, refreshEvery);
}

function choose(search) {
  history.replaceState(null, "", (query = search));
  shown = requests + 1; // what is on its way is for another list
  return refresh(true);
}

function tell(text, failed) {
  notice.textContent = text;
  notice.className = failed ? "failed" : "";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.textContent = ""), failed ? 30000 : 10000);
}

async function submit(event) {
  event.preventDefault();
  const form = event.target;
  const fields = new URLSearchParams(new FormData(form, event.submitter));
  if (form.role === "search") return choose(`?${fields}`);
  dialog.close();
  try {
    let page;
    if (form.method === "post") {
      tell("Working…", false);
      page = await load({ method: "POST", body: fields });
      form.reset();
    } else {
      page = await load({ extra: `&${fields}` });
    }
    const said = page.getElementById("notice"), question = page.getElementById("confirm");
    tell(said.textContent, said.className !== "");
    if (question.open) {
      dialog.replaceChildren(...question.childNodes);
      dialog.showModal();
    }
  } catch (error) {
    tell(`It is not known whether that was done: ${error.message}.`, true);
  }
}

function click(event) {
  const control = event.target.closest("a, button");
  if (!control) return;
  // The second click of a double one would land on whatever the first has brought up.
  if (control.ariaDisabled === "true" || event.detail > 1) {
    event.preventDefault();
  } else if (control.id === "cancel") {
    event.preventDefault();
    dialog.close();
  } else if (control.search && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    choose(control.search).then(() => byId("search")?.form.reset());
  }
}

document.addEventListener("submit", submit);
document.addEventListener("click", click);
setTimeout(keepFresh, refreshEvery);
