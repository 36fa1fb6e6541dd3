// The first page: what the cluster is doing, and why work waits.

import { bar, colour, count, duration, h, jobLink, number, section, state, svg, table, title } from "./dom.js";

// In the order of the scheduler's counts. Paused tasks hold no vcore, so they come on top of the capacity.
const STATES = [
  ["gang", "running a gang"],
  ["blocking", "running a task"],
  ["draining", "reserved, draining"],
  ["lent", "reserved, lent"],
  ["held", "reserved, idle"],
  ["idle", "idle"],
  ["paused", "paused"],
];
const NAMED_EXECUTORS = 60;
const DRAWN_VCORES = 64;

const sum = (amounts) => amounts.reduce((total, amount) => total + amount, 0);
const capacity = (vcores) => sum(vcores.slice(0, -1));
const parts = (vcores) => STATES.map(([name], index) => [name, vcores[index]]);
const inWords = (vcores) => STATES.flatMap(([, words], i) => (vcores[i] ? `${vcores[i]} ${words}` : [])).join("; ");
const swatch = (name) => h("i", { class: name, style: { background: colour(name) } });

export function drawOverview(data) {
  const { total, executors, gangs, blocking, pools, jobs } = data;
  document.title = "Gangway";
  section("summary", [total, executors.map(([, word]) => word), data.waiting_gangs, data.waiting_tasks], () => summary(data));
  section("timeline", data.now, () => timeline(data));
  section("gangs", [gangs, data.waiting_gangs], () => gangQueue(data));
  section("blocking", [blocking, data.waiting_tasks], () => blockingQueue(data));
  section("executors", executors, () => [
    title("Executors", versions(executors).map(([version, amount]) => `${number(amount)} on ${version}`).join(", ")),
    executorGrid(executors),
    troubleTable(executors),
  ]);
  section("pools", pools, () => pools.length > 0 && [title("Pools"), poolTable(pools)]);
  section("jobs", jobs, () => [title("Latest jobs"), jobTable(jobs)]);
}

function summary({ total, executors, waiting_gangs, waiting_tasks }) {
  const entry = ([name, words], i) => h("span", {}, swatch(name), h("b", {}, number(total[i])), ` ${words}`);
  return [
    h("h1", {}, `${number(sum(total.slice(0, 4)))} of ${count(capacity(total), "vcore")} busy`),
    h("p", { class: "faint" }, `${count(executors.filter(([, word]) => word !== "down").length, "executor")}. `,
      `Waiting: ${count(waiting_gangs, "gang")} and ${count(waiting_tasks, "task")}.`),
    h("div", { class: "legend" }, STATES.map(entry)),
  ];
}

function timeline({ timeline: samples, now }) {
  const span = Math.max(10, now - (samples[0]?.[0] ?? now));
  const top = Math.max(1, ...samples.map(([, vcores]) => sum(vcores)));
  const x = (index) => (1000 * (1 - (now - (samples[index]?.[0] ?? now)) / span)).toFixed(1);
  // Each sample holds until the next.
  const area = (name, floor, height) => {
    const steps = samples.map((sample, index) => `V${(floor - height(sample)).toFixed(1)}H${x(index + 1)}`);
    return svg("path", { class: name, d: `M${x(0)},${floor}${steps.join("")}V${floor}Z`, style: { fill: colour(name) } });
  };
  const layers = STATES.map(([name], i) => area(name, 90, ([, vcores]) => (90 * sum(vcores.slice(0, i + 1))) / top));
  const chart = { class: "chart", viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img" };
  return [
    title("Vcores over time", "the strip below marks when a gang was waiting"),
    svg("svg", { ...chart, "aria-label": "Vcores over time" }, layers.reverse(),
      area("faint", 100, ([, , gangs]) => (gangs > 0 ? 4 : 0))),
    h("small", { class: "axis" }, h("span", {}, `${duration(span)} ago`), h("span", {}, "now")),
  ];
}

const work = (row) => [jobLink(row), row.stage && ` / ${row.stage}`, row.why && h("small", {}, row.why)];

function gangQueue({ gangs, waiting_gangs, threshold }) {
  const wait = ({ waited }) => [
    `${duration(waited)} of ${duration(threshold)}`,
    bar(Math.max(waited, threshold), [[waited < threshold ? "blocking" : "draining", waited]]),
  ];
  const rows = gangs.map((gang, place) => [place + 1, work(gang), number(gang.size), wait(gang)]);
  const note = waiting_gangs > rows.length ? `the first ${rows.length} of ${number(waiting_gangs)}` : "in order";
  return [title("Gang queue", note), table(["#", "Job", "Vcores", "Wait against threshold"], rows, "No gang is waiting.")];
}

function blockingQueue({ blocking, waiting_tasks }) {
  const rows = blocking.map((tasks) => [work(tasks), number(tasks.size)]);
  const note = `${count(waiting_tasks, "task")}, next to be served first`;
  return [title("Blocking queue", note), table(["Job", "Tasks waiting"], rows, "No task is waiting.")];
}

// How many executors run each version, so that an upgrade can be followed.
function versions(executors) {
  const counts = new Map();
  for (const [, word, , , version] of executors) {
    if (word !== "down" && version) counts.set(version, (counts.get(version) ?? 0) + 1);
  }
  return [...counts].sort();
}

function executorGrid(executors) {
  if (executors.length === 0) return h("p", { class: "faint" }, "None. Start one with gangway-executor.");
  const isNamed = executors.length <= NAMED_EXECUTORS;
  const isMixed = versions(executors).length > 1;
  const draw = ([name, word, vcores, , version]) => {
    const hint = `${name} (${word}): ${inWords(vcores)}`;
    const common = { title: isMixed ? `${hint}; version ${version}` : hint, class: word === "ready" ? "" : "absent" };
    if (!isNamed) return h("i", { ...common, style: { background: sum(vcores) ? gradient(vcores) : colour("failed") } });
    const cells = () => parts(vcores).map(([kind, amount]) => Array.from({ length: amount }, () => swatch(kind)));
    return h("div", common, word !== "ready" && [state(word), " "], name, isMixed && ` (${version})`,
      sum(vcores) <= DRAWN_VCORES ? h("div", { class: "cells" }, cells()) : bar(sum(vcores), parts(vcores)));
  };
  return h("div", { class: isNamed ? "executors" : "tiles" }, executors.map(draw));
}

function troubleTable(executors) {
  const troubled = executors.filter(([, , , reason]) => reason).slice(0, NAMED_EXECUTORS);
  const row = ([name, word, , reason]) => [name, state(word), h("span", { class: "error" }, reason)];
  return troubled.length > 0 && table(["Executor", "State", "What is wrong"], troubled.map(row));
}

function gradient(vcores) {
  const until = (i) => (100 * sum(vcores.slice(0, i + 1))) / sum(vcores);
  const stops = STATES.flatMap(([name], i) => (vcores[i] ? `${colour(name)} 0 ${until(i)}%` : []));
  return `linear-gradient(to top, ${stops.join()})`;
}

function poolTable(pools) {
  const row = (pool) => [
    pool.name,
    [`${pool.num_executors} of at most ${pool.max_executors}`,
      bar(pool.max_executors, [["gang", pool.num_executors], ["held", pool.launching]])],
    pool.launching,
    pool.stopping,
    pool.error ? h("span", { class: "error" }, pool.error) : pool.waiting_for,
  ];
  return table(["Pool", "Executors", "Launching", "Stopping", ""], pools.map(row));
}

function jobTable(jobs) {
  const row = (job) => [
    jobLink(job),
    state(job.state),
    `${number(job.succeeded)} of ${number(job.tasks)}`,
    bar(job.tasks, [["succeeded", job.succeeded], ["failed", job.failed]]),
  ];
  return table(["Job", "State", "Tasks done", ""], jobs.map(row).reverse(), "None yet. Try: gangway run -- hostname");
}
