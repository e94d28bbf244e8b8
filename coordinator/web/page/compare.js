// Training and validation loss of several runs, side by side and on one scale.

import {colour, COLOURS} from "./charts.js";
import {byId, duration, element, known} from "./common.js";

const [SECONDS, DOLLARS, STEP, LOSS, VALIDATION_LOSS, ATTEMPT] = [0, 1, 2, 3, 4, 5];
const AXES = {
    step: {title: "step", label: (x) => x.toLocaleString()},
    time: {title: "time since the first step", label: (x) => x < 10 ? `${Number(x.toFixed(2))} s` : duration(x)},
    dollars: {title: "dollars spent", label: (x) => `$${Number(x.toPrecision(3))}`},
};
const FEW_POINTS = 40;

// Steps that begin again with each epoch are added up. Those that a restart did again count once.
function byStep(rows) {
    let placed = [];
    let [offset, last] = [0, null];
    for (const row of rows.filter((one) => known(one[STEP]))) {
        if (last && row[ATTEMPT] !== last[ATTEMPT]) {
            placed = placed.filter(({x}) => x < offset + row[STEP]);
        } else if (last && row[STEP] < last[STEP]) {
            offset += last[STEP];
        }
        placed.push({x: offset + row[STEP], row});
        last = row;
    }
    return placed;
}

function points(rows, axis, column) {
    const placed = axis === "step" ? byStep(rows) : rows.map((row) => ({x: row[axis === "time" ? SECONDS : DOLLARS], row}));
    return placed.map(({x, row}) => ({x, y: row[column]})).filter(({x, y}) => known(x) && known(y));
}

function makeChart(id) {
    const grid = {color: () => colour("line"), drawBorder: false};
    const ticks = {color: () => colour("faint"), maxRotation: 0, maxTicksLimit: 7};
    const label = (x) => AXES[byId("axis").value].label(x);
    return new Chart(byId(id), {
        type: "line",
        data: {datasets: []},
        options: {
            animation: false,
            maintainAspectRatio: false,
            parsing: false,
            interaction: {mode: "nearest", intersect: false},
            scales: {
                x: {type: "linear", grid, ticks: {...ticks, callback: label}, title: {display: true, color: ticks.color}},
                y: {grid, ticks},
            },
            plugins: {legend: {display: false}, tooltip: {callbacks: {title: ([{raw}]) => label(raw.x)}}},
        },
    });
}

const charts = [[makeChart("training-chart"), LOSS], [makeChart("validation-chart"), VALIDATION_LOSS]];

function legendEntry({label, rows}, index) {
    const swatch = element("i", "");
    const lacks = !rows.length ? "no loss" : byId("axis").value === "step" && !byStep(rows).length ? "no steps" : "";
    swatch.style.background = COLOURS[index % COLOURS.length];
    return element("span", "", swatch, label, element("span", "faint", lacks && ` (it has printed ${lacks})`));
}

// Each curve is {label, rows}, with rows as /api/run-curves has them.
export function drawComparison(curves) {
    const axis = byId("axis").value;
    byId("legend").replaceChildren(...curves.map(legendEntry));
    for (const [chart, column] of charts) {
        chart.data.datasets = curves.map(({label, rows}, index) => {
            const data = points(rows, axis, column);
            const ink = COLOURS[index % COLOURS.length];
            return {label, data, borderColor: ink, backgroundColor: ink, borderWidth: 1.75, pointRadius: data.length < FEW_POINTS ? 2 : 0};
        });
    }
    const all = charts.flatMap(([chart]) => chart.data.datasets.flatMap(({data}) => data));
    const bound = (pick, part) => all.length ? all.reduce((best, point) => pick(best, point[part]), all[0][part]) : undefined;
    for (const [chart] of charts) {
        const {x, y} = chart.options.scales;
        x.title.text = AXES[axis].title;
        Object.assign(x, {suggestedMin: bound(Math.min, "x"), suggestedMax: bound(Math.max, "x")});
        Object.assign(y, {type: byId("logarithmic").checked ? "logarithmic" : "linear", suggestedMin: bound(Math.min, "y"), suggestedMax: bound(Math.max, "y")});
        chart.update();
    }
}
