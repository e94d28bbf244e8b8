// Asks dtrain every two seconds how the cluster stands, and shows the answer.

import {clock, drawCharts} from "./charts.js";
import {ask, byId, dollars, duration, element, figure, fill, known, PAUSE_MS, TONES} from "./common.js";
import {redrawComparison, refreshRuns} from "./runs.js";

const LINES_KEPT = 5000;
const NOTABLE = ["lost", "preempted", "alert", "limit", "interrupted"];

const log = {lines: [], next: 0, generation: 0, ranks: new Set()};

function setTile(id, value, notes, {share, tone = ""} = {}) {
    const tile = byId(id);
    const bar = tile.querySelector("progress");
    Object.assign(tile.querySelector("strong"), {textContent: value, className: tone});
    tile.querySelector("small").textContent = notes.filter(Boolean).join(" · ");
    if (bar) {
        bar.hidden = !known(share);
        bar.value = known(share) ? share : 0;
    }
}

function drawTiles(job) {
    const {step, total_steps: total, loss, val_loss: validation, diverged, metrics = {}, ...pace} = job.progress || {};
    const {spent, budget, per_hour: price, projected} = job.cost || {};
    const others = Object.entries({val_loss: validation, ...metrics}).filter(([name, value]) => known(value) && !["step", "total", "loss"].includes(name));
    setTile("step", known(step) ? step.toLocaleString() : "–",
            [known(total) && `of ${total.toLocaleString()}`, job.attempt > 1 && `attempt ${job.attempt}`],
            {share: known(step) && total ? step / total : null});
    setTile("loss", diverged ? "NaN" : known(loss) ? loss.toPrecision(5) : "–",
            others.map(([name, value]) => `${name} ${Number(value.toPrecision(5))}`), {tone: diverged ? "bad" : ""});
    setTile("left", known(pace.seconds_left) ? duration(pace.seconds_left) : "–", [
        known(pace.steps_per_s) && `${Number(pace.steps_per_s.toPrecision(3))} steps/s`,
        known(pace.rate) && pace.rate_unit !== "it" && `${pace.rate.toLocaleString()} ${pace.rate_unit}/s`,
    ]);
    setTile("cost", dollars(spent) + (budget ? ` of ${dollars(budget)}` : ""),
            [price > 0 && `${dollars(price)}/h`, known(projected) && `about ${dollars(projected)} in all`],
            {share: budget ? spent / budget : null, tone: budget && projected > budget ? "bad" : ""});
    setTile("saved", known(job.checkpoint_age_s) ? `${duration(job.checkpoint_age_s)} ago` : "–", []);
    drawRounds(job);
}

function drawTrialCounts(counts) {
    const all = Object.values(counts).reduce((sum, count) => sum + count, 0);
    const left = (counts.queued || 0) + (counts.running || 0) + (counts.stopped || 0);
    setTile("trial-counts", `${all - left} of ${all}`,
            Object.entries(counts).map(([state, count]) => `${count} ${state}`), {share: (all - left) / all});
}

function drawRounds({low_traffic: rounds, network_wait_share: waiting}) {
    byId("round").hidden = !rounds;
    if (rounds) {
        setTile("round", rounds.round.toLocaleString(), [
            `every ${rounds.steps_per_round} step${rounds.steps_per_round === 1 ? "" : "s"}`,
            known(waiting) && `waiting ${figure(100 * waiting, 0, "%")}`,
            known(rounds.drift) && `drift ${Number((100 * rounds.drift).toPrecision(2))}%`,
        ]);
    }
}

// A node with no GPU shows its processors and its own memory.
function gpuRow(node, gpu) {
    const source = gpu || node.host || {};
    const load = gpu ? gpu.utilization : source.cpu_percent;
    const isStale = known(node.stale_s);
    const state = node.state === "ready" ? (isStale ? "stale" : gpu && gpu.health || "ok") : node.state;
    const bar = Object.assign(element("progress", ""), {value: known(load) ? load / 100 : 0});
    const name = gpu ? `${gpu.index} · ${(gpu.name || "").replace(/^NVIDIA (GeForce )?/, "")}` : node.host ? "CPU" : "–";
    const memory = source.memory_total_mib ? `${figure(source.memory_used_mib / 1024, 1)} / ${figure(source.memory_total_mib / 1024, 0)} GiB` : "–";
    const row = element(
        "tr", isStale ? "stale" : "",
        element("td", "", String(node.index)),
        element("td", isStale ? "bad" : TONES[state] || "wary", isStale ? `${state}, ${duration(node.stale_s)}` : state),
        element("td", "", name),
        element("td", "", bar, figure(load, 0, "%")),
        element("td", "", memory),
        element("td", "", figure(source.temperature_c, 0, " °C")),
        element("td", "", figure(source.power_w, 0, " W")),
        element("td", "", node.price_per_hour && !(gpu && gpu !== node.gpus[0]) ? figure(node.price_per_hour, 3) : ""));
    row.dataset.machine = node.id;
    row.title = [node.id, gpu && gpu.name, node.problem, gpu && gpu.problem].filter(Boolean).join("\n");
    return row;
}

function eventRow({time, kind, text}) {
    const tone = NOTABLE.includes(kind) ? TONES[kind] || "wary" : "";
    return element("li", `${kind} ${tone}`, element("time", "faint", clock(time)), element("i", tone ? "" : "faint"), element("span", "", text));
}

function showProblem(text) {
    Object.assign(byId("problem"), {textContent: text || "", hidden: !text});
}

function drawView(view) {
    const job = view.job || {};
    const state = job.state || "no job";
    const count = view.nodes.length;
    document.title = `${view.cluster}: ${state} · dtrain`;
    byId("cluster").textContent = view.cluster;
    Object.assign(byId("state"), {textContent: state, className: `pill ${TONES[state] || "wary"}`});
    byId("job").textContent = [job.id, `${count} ${view.provider} node${count === 1 ? "" : "s"}`, job.waiting_for].filter(Boolean).join(" · ");
    const cause = state === "failed" && job.cause && [job.cause.summary, job.cause.last_lines];
    showProblem(view.problem || (cause && cause.filter(Boolean).join("\n")));
    document.body.classList.toggle("no-job", !view.job && !count);
    document.body.classList.toggle("no-nodes", !count);
    document.body.classList.toggle("sweep", Boolean(view.trials));
    drawTiles(job);
    drawTrialCounts(view.trial_counts || {});
    fill(byId("nodes"), view.nodes, (nodes) => nodes.flatMap((node) => (node.gpus.length ? node.gpus : [null]).map((gpu) => gpuRow(node, gpu))));
    fill(byId("events"), view.events, (events) => events.map(eventRow).reverse());
}

function logRows(lines) {
    const rank = byId("rank").value;
    const sought = byId("search").value.toLowerCase();
    return lines.filter((line) => (!rank || String(line.rank) === rank) && line.line.toLowerCase().includes(sought)).map((line) => {
        const source = known(line.rank) ? `rank ${line.rank}` : known(line.node) ? `node ${line.node}` : "job";
        return element("div", known(line.rank) ? "" : "faint", element("span", "faint", `[${source}] `), line.line);
    });
}

function redrawLog() {
    byId("log").replaceChildren(...logRows(log.lines));
    byId("log").scrollTop = byId("log").scrollHeight;
}

function offerRanks(lines) {
    const select = byId("rank");
    for (const {rank} of lines) {
        if (known(rank) && !log.ranks.has(rank)) {
            log.ranks.add(rank);
            select.add(new Option(`Rank ${rank}`, rank), [...select.options].find(({value}) => value && value > rank));
        }
    }
}

function takeLog({lines, next, generation}) {
    const pane = byId("log");
    if (generation !== log.generation) {
        const isWhole = log.next === 0;
        Object.assign(log, {lines: [], next: 0, generation});
        pane.replaceChildren();
        if (!isWhole) {
            return;
        }
    }
    const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 30;
    log.lines = log.lines.concat(lines).slice(-LINES_KEPT);
    log.next = next;
    offerRanks(lines);
    pane.append(...logRows(lines));
    while (pane.childElementCount > LINES_KEPT) {
        pane.firstChild.remove();
    }
    if (isAtEnd) {
        pane.scrollTop = pane.scrollHeight;
    }
}

let redrawCharts = () => {};

async function refresh() {
    try {
        const [view, curves, lines] = await Promise.all([ask("api/view"), ask("api/curves"), ask(`api/log?from=${log.next}`)]);
        drawView(view);
        takeLog(lines);
        redrawCharts = () => drawCharts(curves, view.events);
        redrawCharts();
        await refreshRuns(view);
    } catch (error) {
        showProblem(`This page is out of date, as dtrain serve does not answer: ${error.message}`);
    }
    setTimeout(refresh, PAUSE_MS);
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
    const chosen = localStorage.getItem("theme");
    document.documentElement.classList.toggle("dark", chosen ? chosen === "dark" : prefersDark.matches);
    redrawCharts();
    redrawComparison();
}

byId("theme").addEventListener("click", () => {
    localStorage.setItem("theme", document.documentElement.classList.contains("dark") ? "light" : "dark");
    applyTheme();
});
prefersDark.addEventListener("change", applyTheme);
byId("rank").addEventListener("change", redrawLog);
byId("search").addEventListener("input", redrawLog);
applyTheme();
refresh();
