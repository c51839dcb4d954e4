// Every figure comes worded with the page, which can be read without this script.
const REFRESH = 300_000; // milliseconds
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const isLive = "live" in document.querySelector("main").dataset;
document.documentElement.classList.add("scripts");

// What the reader has set, by the id of its control. The live page keeps it in the address.
const kept = new URLSearchParams(isLive ? location.search : "");

function keep(control, value) {
  if (value) kept.set(control.id, value);
  else kept.delete(control.id);
  if (isLive) history.replaceState(null, "", `?${kept}${location.hash}`);
}

function setUpChart(plot) {
  const rows = all("tbody tr", plot.parentElement);
  const cursor = plot.appendChild(document.createElement("i"));
  const readout = plot.insertAdjacentElement("afterend", document.createElement("output"));
  cursor.className = "cursor";
  let at = rows.length - 1;

  function show(row) {
    at = Math.max(0, Math.min(row, rows.length - 1));
    const [period, value] = rows[at].cells;
    readout.replaceChildren(period.textContent, document.createElement("br"), ...value.cloneNode(true).childNodes);
    cursor.style.left = `${rows[at].dataset.x / 10}%`;
    plot.parentElement.dataset.side = rows[at].dataset.x > 500 ? "left" : "right";
  }
  function point(event) {
    const box = plot.getBoundingClientRect();
    const gaps = rows.map((row) => Math.abs(row.dataset.x / 1000 - (event.clientX - box.left) / box.width));
    show(gaps.indexOf(Math.min(...gaps)));
  }
  plot.onpointerdown = plot.onpointermove = point;
  plot.onfocus = () => show(at);
  plot.onkeydown = (event) => {
    const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: Infinity }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    show(to);
  };
}

function setUpRanking(select) {
  const body = select.closest("section").querySelector("tbody");
  const place = (row) => row.dataset.places.split(" ")[select.selectedIndex];
  select.selectedIndex = Math.max(0, [...select.options].findIndex(({ value }) => value === kept.get(select.id)));
  const rank = () => body.append(...[...body.rows].sort((a, b) => place(a) - place(b)));
  select.onchange = () => {
    rank();
    keep(select, select.selectedIndex && select.value);
  };
  rank();
}

function setUpSlider(slider) {
  const stops = JSON.parse(slider.querySelector("script").textContent);
  const [typed, range, reset] = all("input, button", slider);

  function show() {
    const wanted = typed.value.trim() ? Number(typed.value.replace(",", ".")) : NaN;
    const gaps = stops.map(([threshold]) => Math.abs(threshold - wanted));
    if (Number.isFinite(wanted)) range.value = gaps.indexOf(Math.min(...gaps));
    const [threshold, note, ...texts] = stops[range.value];
    all("dd > *", slider).forEach((place, at) => (place.textContent = texts[at]));
    range.ariaValueText = threshold;
    const isExact = Number(threshold) === wanted;
    const instead = Number.isFinite(wanted) ? `Shown at ${threshold}, the nearest that the page has.` : `That is not a number. Shown at ${threshold}.`;
    slider.querySelector("[role=status]").textContent = `${isExact ? "" : instead} ${note}`;
    return isExact;
  }
  function set(threshold) {
    typed.value = threshold;
    show();
  }
  function remember() {
    keep(typed, typed.value !== typed.defaultValue && typed.value);
    if (isLive && !show()) refresh(); // the server adds the typed threshold to the stops
  }
  typed.oninput = show;
  range.oninput = () => set(stops[range.value][0]);
  typed.onchange = range.onchange = remember;
  reset.onclick = () => {
    set(typed.defaultValue);
    remember();
  };
  set(kept.get(typed.id) ?? typed.defaultValue);
}

function setUp() {
  all(".plot").forEach(setUpChart);
  all(".segments select").forEach(setUpRanking);
  all(".slider").forEach(setUpSlider);
  for (const details of all("details")) {
    details.open = kept.has(details.id);
    details.ontoggle = () => keep(details, details.open && "open");
  }
  for (const box of all("[type=checkbox]")) {
    box.checked = kept.has(box.id);
    box.onchange = () => keep(box, box.checked && "on");
  }
}

// The form is outside `main`, so a refresh leaves alone what is being chosen in it.
async function refresh() {
  try {
    const response = await fetch(location.href);
    if (!response.ok) throw new Error(response.statusText);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    const { id, value } = document.activeElement;
    const [top, sideways] = [scrollY, all(".scroll").map((table) => table.scrollLeft)];
    if (id.startsWith("threshold")) kept.set(id, value); // it may be half typed
    all("main input").forEach((input) => (input.onchange = null)); // leaving the page is no change
    document.querySelector("main").replaceWith(fresh.querySelector("main"));
    setUp();
    all(".scroll").forEach((table, at) => (table.scrollLeft = sideways[at]));
    const focused = id && document.getElementById(id);
    focused?.focus?.({ preventScroll: true });
    if (id.startsWith("threshold")) focused?.setSelectionRange(value.length, value.length);
    scrollTo(scrollX, top);
  } catch {
    document.getElementById("unreachable").hidden = false;
  }
}

setUp();
if (isLive) {
  const form = document.querySelector("form");
  const { last, start, end } = form.elements;
  form.onformdata = ({ formData }) => {
    const preset = form.dataset.preset.split(" ");
    for (const [name, value] of [...formData]) if (!value && !preset.includes(name)) formData.delete(name);
  };
  last.onchange = () => (start.value = end.value = "");
  start.onchange = () => (last.value = "");
  setInterval(refresh, REFRESH);
}
