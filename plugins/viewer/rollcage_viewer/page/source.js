// Where the data comes from: the server, or else the run that an export has put in the page.

const stored = JSON.parse(document.getElementById("data").textContent);

async function ask(what, query = {}) {
  if (stored) return fromFile[what](query);
  const response = await fetch(`/api/${link(what, query).slice(1)}`);
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

const holds = (value, words) =>
  typeof value === "string" ? value.toLowerCase().includes(words) : Object.values(value ?? {}).some((item) => holds(item, words));

const fromFile = {
  runs: () => [{ name: stored.name }],
  run: () => stored.overview,
  episodes({ only, q, sort = "", page = 0 }) {
    const rows = stored.rows.filter(
      (row, at) => (!only || row.labels.includes(only)) && (!q || holds(stored.episodes[at], q.toLowerCase())),
    );
    const by = sort.replace("-", ""), sign = sort.startsWith("-") ? -1 : 1, value = (row) => row[by] ?? -Number.MAX_VALUE;
    if (by === "task") rows.sort((a, b) => sign * a.task_key.localeCompare(b.task_key, "en", { numeric: true }));
    else if (by) rows.sort((a, b) => sign * (value(a) - value(b)));
    return { total: rows.length, rows: rows.slice(page * PAGE, (+page + 1) * PAGE) };
  },
  task({ task, rollout }) {
    const all = stored.episodes.filter((episode) => episode?.task_key === task).sort((a, b) => a.rollout - b.rollout);
    const episode = all.find((each) => !rollout || String(each.rollout) === rollout);
    if (!episode) throw new Error("This file has no such episode.");
    return { episode, rollouts: all.map((each) => [each.rollout, each.reward]) };
  },
};
