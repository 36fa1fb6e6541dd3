// Picks the page from the address, and keeps it up to date.

import { drawJob } from "./job.js";
import { drawOverview } from "./overview.js";

const REFRESH_MS = 1000;
const notice = document.getElementById("notice");
let timer, latest;

async function refresh() {
  clearTimeout(timer);
  const [request, job] = [(latest = Symbol()), location.hash.match(/^#\/job\/(\d+)(\?.*)?$/)];
  let trouble = "";
  try {
    const response = await fetch(job ? `view/jobs/${job[1]}${job[2] ?? ""}` : "view/cluster", {
      headers: { authorization: `Bearer ${sessionStorage.token}` },
      signal: AbortSignal.timeout(10000),
    });
    const data = await (response.ok ? response.json() : response.text());
    if (request !== latest) return;
    if (!response.ok) trouble = data;
    else if (job) drawJob(data, new URLSearchParams(job[2]));
    else drawOverview(data);
  } catch (error) {
    trouble = `The scheduler does not answer, so this page is out of date (${error.message}).`;
  }
  if (request !== latest) return;
  [notice.textContent, notice.hidden] = [trouble, !trouble];
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function open() {
  // The token comes after the #, which no request carries, and is kept out of the history.
  const token = location.hash.match(/^#token=(\w+)$/);
  if (token) {
    sessionStorage.token = token[1];
    history.replaceState(null, "", "#/");
  }
  const main = document.querySelector("main");
  const page = location.hash.split("?")[0];
  if (main.dataset.page !== page) main.replaceChildren();
  main.dataset.page = page;
  refresh();
}

document.getElementById("find").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = `#/job/${event.target.job.value.trim()}`;
});
// A link that is opened in a new tab gets the token from a tab that has it.
const tabs = new BroadcastChannel("token");
tabs.onmessage = ({ data: token }) => {
  if (!token && sessionStorage.token) tabs.postMessage(sessionStorage.token);
  if (token && !sessionStorage.token) {
    sessionStorage.token = token;
    refresh();
  }
};
if (!sessionStorage.token) tabs.postMessage(null);
addEventListener("hashchange", open);
document.addEventListener("visibilitychange", refresh);
open();
