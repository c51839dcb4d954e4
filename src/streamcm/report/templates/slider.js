// Every figure comes worded with the page. Where scripts do not run, a table stands in.
document.documentElement.classList.add("live");
for (const slider of document.querySelectorAll(".slider")) {
  const stops = JSON.parse(slider.querySelector("script").textContent);
  const input = slider.querySelector("input");
  const show = () => {
    const texts = stops[input.value];
    slider.querySelectorAll("output").forEach((output, at) => (output.value = texts[at]));
    input.setAttribute("aria-valuetext", texts[0]);
  };
  input.addEventListener("input", show);
  input.disabled = false;
  show();
}
