// One job's page: why it waits, its graph, its failures and the end of its logs.

import { colour, count, duration, h, jobLink, number, section, state, svg, table, title } from "./dom.js";

const NODE = { width: 200, height: 66, gapX: 60, gapY: 16 };

export function drawJob({ job, waits, stage_count, edges, failures, logs }, filter) {
  const logsOf = (query) => `#/job/${job.id}?${new URLSearchParams(query)}`;
  document.title = `${job.name} - Gangway`;
  section("job", [job.state, job.error, job.num_executors], () => heading(job));
  section("waits", waits, () => waits.length > 0 && [title("Why it waits"), waits.map(wait)]);
  section("graph", job.stages, () => [
    title("Stages", stage_count > job.stages.length
      ? `the first ${job.stages.length} of ${number(stage_count)}`
      : "thick lines stream, thin ones go through files, and dashed ones only wait"),
    graph(job.stages, edges, logsOf),
  ]);
  section("failures", failures, () => failures.length > 0 && failureTable(failures, logsOf));
  const before = document.querySelector("#logs pre");
  const position = before && before.scrollHeight - before.scrollTop > before.clientHeight + 4 ? before.scrollTop : null;
  if (section("logs", [logs, `${filter}`], () => logView(job, logs, filter))) {
    const text = document.querySelector("#logs pre");
    text.scrollTop = position ?? text.scrollHeight;
  }
}

function heading(job) {
  const span = (from, to) => duration((Date.parse(to) - Date.parse(from)) / 1000);
  const facts = [
    job.mode,
    `submitted ${new Date(job.queued_at).toLocaleString()}`,
    job.started_at && `waited ${span(job.queued_at, job.started_at)}`,
    job.started_at && job.finished_at && `ran ${span(job.started_at, job.finished_at)}`,
    job.num_executors > 0 && `on ${count(job.num_executors, "executor")}`,
  ];
  return [
    h("h1", {}, `Job ${job.id}: ${job.name} `, state(job.state)),
    h("p", { class: "faint" }, facts.filter(Boolean).join(", ")),
    job.error && h("p", { class: "error" }, job.error),
  ];
}

function wait({ stages, summary, holders, excluded, pools, advice }) {
  const holder = ({ job, name, vcores }) => ["In the way: ", jobLink({ id: job, name }), `, with ${count(vcores, "vcore")}`];
  const details = [
    ...holders.map(holder),
    ...excluded.map((one) => `Kept off ${count(one.count, "executor")}: ${one.cause}`),
    ...pools,
    ...advice.map((words) => h("span", { class: "faint" }, `Hint: ${words}`)),
  ];
  return [
    h("p", {}, stages.length > 0 && h("b", {}, `${stages.slice(0, 5).join(", ")}: `), summary),
    details.length > 0 && h("ul", {}, details.map((detail) => h("li", {}, detail))),
  ];
}

/** Puts each stage one column to the right of the last that it follows. */
function layOut(stages, edges) {
  const [columns, heights] = [[], []];
  const column = (stage) =>
    (columns[stage] ??= Math.max(0, ...edges.filter(([, to]) => to === stage).map(([from]) => column(from) + 1)));
  return stages.map((_, stage) => {
    const row = heights[column(stage)] ?? 0;
    heights[column(stage)] = row + 1;
    return { x: 1 + column(stage) * (NODE.width + NODE.gapX), y: 1 + row * (NODE.height + NODE.gapY) };
  });
}

function graph(stages, edges, logsOf) {
  const places = layOut(stages, edges);
  const line = ([from, to, kind]) => {
    const [x1, y1] = [places[from].x + NODE.width, places[from].y + NODE.height / 2];
    const [x2, y2] = [places[to].x, places[to].y + NODE.height / 2];
    return svg("path", { class: `edge ${kind}`, d: `M${x1},${y1}C${x1 + 40},${y1} ${x2 - 40},${y2} ${x2},${y2}` });
  };
  const size = {
    width: Math.max(...places.map(({ x }) => x)) + NODE.width + 1,
    height: Math.max(...places.map(({ y }) => y)) + NODE.height + 1,
  };
  const link = (stage, index) => svg("a", { href: logsOf({ stage: stage.name }) }, node(stage, places[index]));
  return svg("svg", size, edges.map(line), stages.map(link));
}

function node(stage, { x, y }) {
  const inner = NODE.width - 20;
  const progress = (name, tasks) =>
    svg("rect", { x: 10, y: 50, width: (inner * tasks) / stage.tasks, height: 7, style: { fill: colour(name) } });
  const [ended, letters] = [stage.succeeded + stage.failed, [...stage.name]];
  const notes = ["running", "paused", "failed", "skipped", "cancelled"].filter((word) => stage[word] > 0);
  const words = [`${number(stage.succeeded)}/${stage.uncounted ? "?" : number(stage.tasks)}`,
    ...notes.map((word) => `${number(stage[word])} ${word}`)].join(", ");
  return svg("svg", { x, y, width: NODE.width, height: NODE.height },
    svg("title", {}, `${stage.name}${stage.gang ? " (gang)" : ""}: ${words}`),
    svg("rect", { class: "node", width: NODE.width, height: NODE.height, rx: 6 }),
    svg("text", { x: 10, y: 20, "font-weight": 600 }, letters.length > 24 ? `${letters.slice(0, 23).join("")}…` : stage.name),
    svg("text", { x: 10, y: 39 }, words),
    progress("idle", stage.tasks),
    progress("paused", ended + stage.running + stage.paused),
    progress(stage.gang ? "gang" : "blocking", ended + stage.running),
    progress("failed", ended),
    progress("succeeded", stage.succeeded));
}

function failureTable(failures, logsOf) {
  const row = ({ stage, task, item, state: word, attempts, executor, error }) => [
    [h("a", { href: logsOf({ stage, task }) }, `${stage} ${task}`), item && h("small", {}, item)],
    state(word), attempts, executor, error,
  ];
  return [
    title("Failures", failures.length === 50 ? "the first 50; gangway status --failed has all" : "follow one to its log"),
    table(["Task", "State", "Attempts", "Executor", "Cause"], failures.map(row)),
  ];
}

function logView(job, logs, filter) {
  const whose = [filter.get("stage"), filter.get("task")].filter((part) => part != null).join(" ");
  const lines = ({ stage, task, text }) =>
    text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/\n$/, "").split("\n").map((line) => `[${stage} ${task}] ${line}\n`);
  return [
    title("Logs", whose ? [`of ${whose}. `, h("a", { href: `#/job/${job.id}` }, "Show all")] : `the end; gangway logs ${job.id} has all`),
    h("pre", {}, logs.flatMap(lines).join("") || "Nothing has been written to stderr."),
  ];
}
