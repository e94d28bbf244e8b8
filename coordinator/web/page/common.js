// What the parts of the page share. Text from nodes and users only ever becomes text nodes.

export const PAUSE_MS = 2000;
export const TONES = {
    running: "good", succeeded: "good", ready: "good", ok: "good",
    failed: "bad", lost: "bad", preempted: "bad", broken: "bad", unreachable: "bad",
};

export const byId = (id) => document.getElementById(id);
export const known = Number.isFinite;

export function element(tag, className, ...children) {
    const made = document.createElement(tag);
    made.className = className;
    made.append(...children);
    return made;
}

// Only a change is drawn, so that a selection survives.
export function fill(target, data, make) {
    const drawn = JSON.stringify(data);
    if (target.drawn !== drawn) {
        target.drawn = drawn;
        target.replaceChildren(...make(data));
    }
}

export function figure(value, decimals, unit = "") {
    return known(value) ? value.toFixed(decimals) + unit : "–";
}

export function dollars(value) {
    return known(value) ? `$${value.toFixed(2)}` : "–";
}

export function duration(seconds) {
    const whole = Math.round(seconds);
    if (whole < 60) {
        return `${whole} s`;
    }
    const minutes = Math.floor(whole / 60);
    if (minutes < 10) {
        return `${minutes} min ${whole % 60} s`;
    }
    return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export async function ask(path) {
    const reply = await fetch(path, {signal: AbortSignal.timeout(10 * PAUSE_MS)});
    if (!reply.ok) {
        throw new Error(await reply.text());
    }
    return reply.json();
}
