// Users' names reach the page only as textContent or as attribute values.
const EVERY = 500, PAGE = 50, MOST_MACHINES = 200;
const $ = id => document.getElementById(id);
const text = (element, words) => { if (element.textContent !== words) element.textContent = words; };
const rate = bits => bits >= 1e9 ? `${+(bits / 1e9).toPrecision(3)} Gbit/s`
  : bits >= 1e6 ? `${+(bits / 1e6).toPrecision(3)} Mbit/s` : `${+(bits / 1e3).toPrecision(3)} kbit/s`;
const seconds = time => time < 1 ? `${+(time * 1e3).toPrecision(2)} ms` : `${+time.toPrecision(3)} s`;

let latest = null, heardAt = null, shown = PAGE, refusal = "";

function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  if (given) {
    sessionStorage.token = given;
    history.replaceState(null, "", location.pathname);
  }
}

function call(path, method = "GET") {
  const headers = sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {};
  return fetch(path, { method, headers, signal: AbortSignal.timeout(3000) });
}

// Rows are kept by key and changed in place, so that focus and selections survive an update.
function list(parent, template, items, fill) {
  const before = new Map([...parent.children].map(row => [row.dataset.key, row]));
  const rows = items.map(([key, item]) => {
    const row = before.get(String(key)) ?? $(template).content.firstElementChild.cloneNode(true);
    before.delete(row.dataset.key = key + "");
    fill(row, row.children, item, key);
    return row;
  });
  for (const row of before.values()) row.remove();
  const focused = document.activeElement;
  rows.forEach((row, at) => { if (parent.children[at] !== row) parent.insertBefore(row, parent.children[at] ?? null); });
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
}

function showDevices({ devices, loans, loan_count }) {
  const wanted = $("find").value.toLowerCase();
  const found = devices.filter(([name]) => name.toLowerCase().includes(wanted));
  // Where not all fit, those in an emergency come first, and then those that lend.
  const weight = ([, d]) => 2 * d.emergency + (d.rate !== d.own_rate);
  if (found.length > shown) found.sort((a, b) => weight(b) - weight(a));
  const longest = devices.reduce((most, [, d]) => Math.max(most, d.rate, d.own_rate + (d.role === "lender" ? 0 : d.extra)), 1);
  list($("devices"), "device", found.slice(0, shown), (row, [name, bar, figure, button], d, key) => {
    const isDrill = d.holders.includes("drill");
    row.className = d.emergency ? "emergency" : d.rate < d.own_rate ? "lends" : "";
    text(name, d.emergency ? `⚠ ${key}` : key);
    name.title = d.emergency ? "In an emergency" : "";
    text(figure, rate(d.rate));
    bar.children[0].style.width = `${100 * d.rate / longest}%`;
    bar.children[1].style.left = `${100 * d.own_rate / longest}%`;
    button.hidden = d.role === "lender";
    button.dataset.method = isDrill ? "DELETE" : "PUT";
    text(button, isDrill ? "Clear drill" : "Drill");
    button.ariaLabel = `${button.textContent}: ${key}`;
  });
  const urgent = devices.filter(([, d]) => d.emergency).length;
  text($("device-count"), `${devices.length.toLocaleString()}, of which ${urgent.toLocaleString()} in an emergency`);
  $("finder").hidden = devices.length <= 15;
  $("more").hidden = found.length <= shown;
  text($("loan-count"), loan_count > loans.length ? `the largest ${loans.length} of ${loan_count}` : "");
  list($("loans"), "loan", loans.map(loan => [JSON.stringify(loan.slice(0, 2)), loan]), (row, [name, figure], [lender, borrower, bits]) => {
    text(name, `${lender} → ${borrower}`);
    text(figure, rate(bits));
  });
}

function showMachines({ machines, choices }) {
  const awake = machines.filter(([, m]) => m.state === "awake").length;
  text($("machine-count"), `${awake} of ${machines.length} awake` + (machines.length > MOST_MACHINES ? `; the busiest ${MOST_MACHINES}` : ""));
  if (machines.length > MOST_MACHINES) machines.sort((a, b) => b[1].tasks - a[1].tasks);
  list($("machines"), "machine", machines.slice(0, MOST_MACHINES), (row, [name, slots, figure, state, models], m, key) => {
    const busy = Math.min(m.tasks, m.slots), queue = m.tasks > busy ? ` +${m.tasks - busy}` : "";
    row.className = m.state;
    text(name, key);
    text(slots, (m.slots > 16 ? `${busy}/${m.slots}` : "■".repeat(busy) + "□".repeat(m.slots - busy)) + queue);
    slots.role = "img";
    slots.ariaLabel = `${m.tasks} tasks for ${m.slots} slots`;
    text(figure, m.models ? "" : rate(m.bandwidth));
    text(state, m.state);
    const loaded = Object.entries(m.models ?? {}).filter(([, each]) => each.loaded)
      .map(([model, each]) => model + (each.tokens_per_second ? ` (${+each.tokens_per_second.toPrecision(2)} tokens/s)` : ""));
    models.hidden = !m.models;
    text(models, `Loaded: ${loaded.join(", ") || "none"}`);
  });
  list($("choices"), "choice", [...choices.entries()], (row, [name, figure, why], c) => {
    text(name, `${c.kind || "A task"}${c.device ? ` from ${c.device}` : ""} → ${c.machine}`);
    text(figure, `predicted ${seconds(c.delay)}`);
    text(why, `${Math.round(c.ago)} s ago. ${c.why}`);
  });
}

function showDelays({ delays }) {
  const span = Math.max(30, ...delays.map(point => point[0]));
  const top = Math.max(0.001, ...delays.flatMap(point => point.slice(1))) * 1.25;
  ["plain", "urgent", "first"].forEach((id, column) => {
    let last = Infinity;  // a line breaks where no such task ended for a while
    const steps = delays.filter(point => point[column + 1]).map(point => {
      const step = `${last - point[0] > 6 ? "M" : "L"}${600 * (1 - point[0] / span)} ${140 * (1 - point[column + 1] / top)}h0`;
      last = point[0];
      return step;
    });
    $(id).setAttribute("d", steps.join(""));
  });
  text($("top"), delays.length ? seconds(top) : "No task has ended lately.");
  const first = delays.findLast(point => point[3]);
  $("first-key").hidden = !first;
  text($("first-token"), first ? `The first token lately came after ${seconds(first[3])}.` : "");
  text($("since"), `${Math.round(span)} s ago`);
  $("chart").ariaLabel = delays.length ? `Mean delay, lately ${seconds(Math.max(...delays.at(-1).slice(1)))}` : "No delays yet";
}

function show() {
  const problems = [refusal, ...latest.problems].filter(Boolean);
  text($("name"), latest.name);
  text($("note"), latest.note);
  text($("problems"), problems.join(" "));
  $("problems").hidden = !problems.length;
  $("lending").hidden = !latest.devices;
  $("placing").hidden = !latest.machines;
  if (latest.devices) showDevices(latest);
  if (latest.machines) { showMachines(latest); showDelays(latest); }
}

async function refresh() {
  let status, isLive = false;
  try {
    const answer = await call("v1/overview");
    $("login").hidden = answer.status !== 401;
    if (answer.status === 401) {
      status = sessionStorage.token ? "That token is wrong." : "Waiting for the token.";
    } else {
      if (!answer.ok) throw new Error(answer.statusText);
      [latest, heardAt, isLive] = [await answer.json(), new Date(), true];
      status = `Live: ${Object.entries(latest.policies).map(([half, name]) => `${half} by ${name}`).join(", ")}`;
    }
  } catch {
    status = `Connection lost${heardAt ? ` at ${heardAt.toLocaleTimeString()}` : ""}. Trying again…`;
  }
  text($("status"), status);
  document.body.classList.toggle("lost", !isLive);
  if (isLive) show();
}

$("devices").addEventListener("click", async ({ target }) => {
  if (!target.matches("button")) return;
  const path = `v1/emergencies/${encodeURIComponent(target.parentElement.dataset.key)}?holder=drill`;
  try {
    const method = target.dataset.method;
    if (method === "PUT") await call(path, "DELETE"); // an earlier drill whose time ran out
    const answer = await call(path, method);
    refusal = answer.ok ? "" : (await answer.json()).detail;
  } catch {
    refusal = "The drill did not reach the service.";
  }
  refresh();
});
$("login").addEventListener("submit", event => {
  event.preventDefault();
  sessionStorage.token = $("token").value.trim();
  refresh();
});
$("find").addEventListener("input", show);
$("more").addEventListener("click", () => { shown += 2 * PAGE; show(); });
addEventListener("hashchange", takeToken);

takeToken();
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise(done => setTimeout(done, EVERY));
}
