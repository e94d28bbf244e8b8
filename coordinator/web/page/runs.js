// The tables of runs and of a sweep's trials, and which of them are ticked for comparing.

import {clock} from "./charts.js";
import {ask, byId, dollars, element, fill, known, TONES} from "./common.js";
import {drawComparison} from "./compare.js";

const ENDED = ["succeeded", "failed", "stopped", "stopped-early"];
const TRIALS_SHOWN = 500;
const MOST_COMPARED = 16;

// Each is RUN or RUN/TRIAL. They are kept in the address, so that a comparison survives a reload.
const ticked = new Set(location.hash.slice(1).split(",").filter((key) => /^[\w-]+(\/[\w-]+)?$/.test(key)).slice(0, MOST_COMPARED));
const curves = new Map();
const seen = new Map();
let hasChosen = ticked.size > 0;
let openSweep = null;
let latestView = null;

function number(value) {
    return known(value) ? String(Number.isInteger(value) ? value : Number(value.toPrecision(5))) : "–";
}

function cell(text, className = "") {
    return Object.assign(element("td", className, text), {title: text});
}

function day(seconds) {
    const isRecent = Date.now() / 1000 - seconds < 6 * 86400;
    return isRecent ? clock(seconds, false) : new Date(seconds * 1000).toLocaleDateString();
}

function tickBox(key) {
    const box = Object.assign(element("input", ""), {type: "checkbox", value: key, checked: ticked.has(key)});
    box.setAttribute("aria-label", `Compare ${key}`);
    box.addEventListener("change", () => {
        box.checked = box.checked && ticked.size < MOST_COMPARED;
        ticked[box.checked ? "add" : "delete"](key);
        hasChosen = true;
        history.replaceState(null, "", `#${[...ticked].join(",")}`);
        compare();
    });
    return box;
}

function trialsButton(id) {
    const button = Object.assign(element("button", "", "trials"), {type: "button", value: id});
    button.addEventListener("click", () => {
        openSweep = id;
        showTrials(latestView);
    });
    return button;
}

function runRow(run) {
    return element(
        "tr", "",
        element("td", "", run.kind === "sweep" ? trialsButton(run.id) : tickBox(run.id)),
        cell(run.id), cell(run.name || "–"), cell(run.state, TONES[run.state] || "wary"),
        cell(known(run.started) ? day(run.started) : "–"),
        ...[run.step, run.loss, run.val_loss].map((value) => cell(number(value))),
        cell(dollars(run.dollars)), cell(run.commit ? run.commit.slice(0, 7) : "–"), cell(run.command || ""));
}

function drawTrials(runId, trials) {
    const namesOf = (part) => [...new Set(trials.flatMap((trial) => Object.keys(trial[part])))];
    const [params, metrics] = [namesOf("params"), namesOf("metrics")];
    fill(byId("trial-headings"), ["", "Trial", "State", ...params, ...metrics, "Node", "Cost", ""],
         (names) => [element("tr", "", ...names.map((name) => element("th", "", name)))]);
    fill(byId("trials"), [runId, trials], () => trials.map((trial) => {
        const given = new Map(Object.entries(trial.params));
        return element(
            "tr", "",
            element("td", "", runId ? tickBox(`${runId}/${trial.id}`) : ""),
            cell(trial.id), cell(trial.state, TONES[trial.state] || "faint"),
            ...params.map((name) => cell(given.has(name) ? given.get(name) : "–")),
            ...metrics.map((name) => cell(number(trial.metrics[name]))),
            cell(number(trial.node)), cell(`$${trial.dollars.toFixed(4)}`), cell(trial.cause || "", "bad"));
    }));
}

async function showTrials(view) {
    const live = [...seen.values()].find((run) => view.trials && view.job && run.job === view.job.id);
    const runId = openSweep || (live && live.id);
    const isLive = !openSweep || (live && live.id === openSweep);
    const trials = isLive ? view.trials || [] : await ask(`api/trials?run=${runId}`);
    for (const trial of trials) {
        const given = Object.entries(trial.params).map(([name, value]) => `${name}=${value}`);
        seen.set(`${runId}/${trial.id}`, {state: trial.state, label: `${trial.id} ${given.join(" ")}`});
    }
    byId("trials-card").hidden = !trials.length;
    byId("trials-title").textContent = runId ? `Trials of ${seen.get(runId).label}` : "Trials";
    drawTrials(runId, trials.slice(0, TRIALS_SHOWN));
}

export function redrawComparison() {
    const drawn = [...ticked].filter((key) => curves.has(key));
    drawComparison(drawn.map((key) => ({label: seen.has(key) ? seen.get(key).label : key, rows: curves.get(key).rows})));
}

async function compare() {
    await Promise.all([...ticked].map(async (key) => {
        const [run, trial = ""] = key.split("/");
        const isFinal = seen.has(key) && ENDED.includes(seen.get(key).state);
        if (seen.has(run) && !(isFinal && curves.has(key) && curves.get(key).isFinal)) {
            curves.set(key, {isFinal, rows: await ask(`api/run-curves?run=${run}&trial=${trial}`)});
        }
    }));
    redrawComparison();
}

export async function refreshRuns(view) {
    const runs = (await ask("api/runs")).reverse();
    latestView = view;
    for (const key of [...seen.keys()].filter((one) => !runs.some(({id}) => id === one.split("/")[0]))) {
        seen.delete(key);
    }
    openSweep = seen.has(openSweep) ? openSweep : null;
    for (const run of runs) {
        seen.set(run.id, {...run, label: run.name ? `${run.name} (${run.id})` : run.id});
    }
    if (!hasChosen) {
        ticked.clear();
        runs.filter((run) => run.kind === "job" && known(run.loss)).slice(0, 2).reverse().forEach(({id}) => ticked.add(id));
    }
    byId("runs-card").hidden = byId("comparison").hidden = !runs.length;
    fill(byId("runs"), [runs, hasChosen || [...ticked]], () => runs.map(runRow));
    await showTrials(view);
    await compare();
}

byId("axis").addEventListener("change", redrawComparison);
byId("logarithmic").addEventListener("change", redrawComparison);
