// The live job's two charts, with a mark at each restart.

export const COLOURS = ["#3b82f6", "#f59e0b", "#10b981", "#ec4899", "#8b5cf6", "#06b6d4", "#84cc16", "#f43f5e"];
const TICKS_S = [5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21600, 43200, 86400];

let restarts = [];

export function colour(name) {
    return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

export function clock(seconds, withSeconds = true) {
    const time = new Date(seconds * 1000);
    const day = time.toDateString() === new Date().toDateString() ? undefined : "short";
    return time.toLocaleString([], {
        weekday: day,
        hour: "2-digit",
        minute: "2-digit",
        second: withSeconds ? "2-digit" : undefined,
        hourCycle: "h23",
    });
}

const restartMarks = {
    id: "restarts",
    beforeDatasetsDraw({ctx, chartArea, scales}) {
        ctx.save();
        ctx.strokeStyle = ctx.fillStyle = colour("wary");
        ctx.setLineDash([4, 4]);
        let freeFrom = 0;
        for (const time of restarts.filter((one) => one >= scales.x.min && one <= scales.x.max)) {
            const x = scales.x.getPixelForValue(time);
            ctx.beginPath();
            ctx.moveTo(x, chartArea.top);
            ctx.lineTo(x, chartArea.bottom);
            ctx.stroke();
            if (x > freeFrom && x + 44 < chartArea.right) {
                ctx.fillText("restart", x + 4, chartArea.bottom - 6);
                freeFrom = x + 48;
            }
        }
        ctx.restore();
    },
};

// On round times of the day, where Chart.js would take round numbers of seconds.
function placeTicks(axis) {
    const room = Math.max(axis.chart.width / 110, 2);
    const step = TICKS_S.find((one) => (axis.max - axis.min) / one <= room) || 7 * 86400;
    const offset = new Date().getTimezoneOffset() * 60;
    axis.ticks = [];
    for (let at = Math.ceil((axis.min - offset) / step) * step + offset; at <= axis.max; at += step) {
        axis.ticks.push({value: at, withSeconds: step < 60});
    }
}

function makeChart(id, y) {
    const grid = {color: () => colour("line"), drawBorder: false};
    const ticks = {color: () => colour("faint"), maxRotation: 0};
    const label = (value, index, all) => clock(value, all[index].withSeconds);
    const title = ([{raw}]) => clock(raw.x) + (Number.isFinite(raw.step) ? `, step ${raw.step}` : "");
    return new Chart(document.getElementById(id), {
        type: "line",
        data: {datasets: []},
        plugins: [restartMarks],
        options: {
            animation: false,
            maintainAspectRatio: false,
            parsing: false,
            interaction: {mode: "nearest", axis: "x", intersect: false},
            elements: {point: {radius: 0}, line: {borderWidth: 1.75}},
            scales: {
                x: {type: "linear", grid, afterBuildTicks: placeTicks, ticks: {...ticks, callback: label}},
                y: {grid, ticks: {...ticks, maxTicksLimit: 6}, ...y},
            },
            plugins: {legend: {labels: {boxWidth: 12, boxHeight: 1}}, tooltip: {callbacks: {title}}},
        },
    });
}

const lossChart = makeChart("loss-chart", {});
const loadChart = makeChart("load-chart", {min: 0, max: 100});

// Each attempt is a line of its own, as a restart goes back to a checkpoint.
function lossLines(points) {
    const attempts = new Map();
    for (const [x, step, y, attempt] of points) {
        if (!attempts.has(attempt)) {
            attempts.set(attempt, []);
        }
        attempts.get(attempt).push({x, y, step});
    }
    return [...attempts.values()].map((data) => ({label: "loss", data, borderColor: colour("accent")}));
}

export function drawCharts(curves, events) {
    restarts = events.filter((event) => event.kind === "started").slice(1).map((event) => event.time);
    lossChart.data.datasets = lossLines(curves.loss);
    loadChart.data.datasets = curves.load.filter(({points}) => points.length).map(({node, points}) => ({
        label: `node ${node}`,
        data: points.map(([x, y]) => ({x, y})),
        borderColor: COLOURS[node % COLOURS.length],
    }));
    const lines = [...lossChart.data.datasets, ...loadChart.data.datasets].map(({data}) => data);
    const now = Date.now() / 1000;
    const last = lines.length ? Math.max(...lines.map((data) => data[data.length - 1].x)) : now;
    const first = Math.min(last - 20, ...lines.map((data) => data[0].x));
    for (const chart of [lossChart, loadChart]) {
        Object.assign(chart.options.scales.x, {min: first, max: last});
        chart.options.plugins.legend.display = chart === loadChart;
        chart.options.plugins.legend.labels.color = colour("faint");
        chart.update();
    }
}
