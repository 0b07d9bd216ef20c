// The pictures: their filters, their overlays, and the viewer that enlarges one.
if (document.querySelector("#images")) {
  const ZOOM_STEP = 1.5;
  const ZOOM_PER_WHEEL_PIXEL = 1.002;
  const NARROWEST_VIEW_PX = 8;
  const WIDEST_VIEW = 4; // times the image, which shows poses that lie outside it
  const PAN_STEP = 0.15; // of the view
  const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

  const one = (selector) => document.querySelector(selector);
  const figures = [...document.querySelectorAll("#pictures figure")];
  const shownFigures = () => figures.filter((figure) => !figure.hidden);
  const viewer = one("#viewer");
  const stage = one("#stage");
  const overlays = one("#overlays");

  // Filters. A picture stays if one instance fits both the class and the visibility, and one finding the code.

  function filter() {
    const wantedClass = one("#filter-class").value;
    const wantedCode = one("#filter-finding").value;
    const wantedVisibility = one("#filter-visibility").value;
    const [least, most] = wantedVisibility.split(" ").map(Number);
    const instanceFits = ({ dataset }) =>
      (!wantedClass || dataset.class === wantedClass) &&
      (!wantedVisibility || (dataset.visible >= least && dataset.visible < most));
    const faultFits = ({ dataset }) =>
      !wantedCode ||
      (dataset.code === wantedCode &&
        (!wantedClass || !dataset.classes || dataset.classes.split(" ").includes(wantedClass)));

    for (const figure of figures) {
      const hasInstance = keepFitting(figure.querySelectorAll(".instance"), instanceFits);
      // A colour means something else for each finding, so a picture shows one at a time.
      const faults = [...figure.querySelectorAll(".faults")];
      const shownFault = faults.find(faultFits);
      const hasFault = keepFitting(faults, (fault) => fault === shownFault);
      // The instance at fault may be unseen, so a finding of the class counts as an instance of it.
      const needsInstance = wantedVisibility || (wantedClass && !wantedCode);
      figure.hidden = Boolean((needsInstance && !hasInstance) || (wantedCode && !hasFault));
    }
    one("#images").classList.toggle("filtered", Boolean(wantedClass || wantedVisibility));
    one("#matches").textContent = `${shownFigures().length} of ${figures.length} pictures`;
  }

  function keepFitting(elements, fits) {
    for (const element of elements) element.classList.toggle("unwanted", !fits(element));
    return [...elements].some(fits);
  }

  function switchOverlays() {
    for (const box of overlays.querySelectorAll("input")) {
      one("#images").classList.toggle(`show-${box.value}`, box.checked);
    }
  }

  one("#filters").onchange = filter;
  overlays.onchange = switchOverlays;
  // After Back, the browser restores the controls later than it runs this script, and with no event of theirs.
  const applyControls = () => [filter(), switchOverlays()];
  applyControls();
  window.addEventListener("pageshow", () => setTimeout(applyControls));

  // The viewer. It shows a copy of a figure's drawing, and zooms by changing the copy's view box.

  let current = null;
  const viewOf = (element) => element.querySelector("svg").viewBox.baseVal;

  function enlarge(figure, view = viewOf(figure), marks = null) {
    current = figure;
    stage.replaceChildren(figure.querySelector("svg").cloneNode(true));
    one("#about-picture").replaceChildren(...figure.querySelector("figcaption").cloneNode(true).childNodes);
    const allMarks = [...figure.querySelectorAll(".faults > g")].map((group) => group.id);
    marks ??= figure.querySelector(".faults:not(.unwanted) > g")?.id;
    keepFitting(stage.querySelectorAll(".faults"), (fault) => fault.firstChild.id === marks);
    keepFitting(viewer.querySelectorAll(".explanation"), (text) => text.dataset.marks === marks);
    const place = allMarks.indexOf(marks);
    const nextFinding = one("#next-finding");
    nextFinding.hidden = allMarks.length < 2;
    nextFinding.textContent = `Finding ${place + 1} of ${allMarks.length} →`;
    nextFinding.onclick = () => enlarge(figure, viewOf(figure), allMarks[(place + 1) % allMarks.length]);
    for (const element of stage.querySelectorAll("[id]")) element.removeAttribute("id");
    const shown = shownFigures();
    one("#position").textContent = figure.hidden ? "" : `${shown.indexOf(figure) + 1} of ${shown.length}`;
    if (!viewer.open) {
      stage.after(overlays);
      viewer.showModal();
    }
    setView(view);
  }

  function setView({ x, y, width, height }) {
    const drawing = stage.firstChild;
    drawing.setAttribute("viewBox", `${x} ${y} ${width} ${height}`);
    drawing.style.setProperty("--unit", `${4.5 / drawing.getScreenCTM().a}px`);
  }

  function zoom(factor, about = null) {
    const { x, y, width, height } = viewOf(stage);
    const newWidth = Math.min(Math.max(width / factor, NARROWEST_VIEW_PX), WIDEST_VIEW * viewOf(current).width);
    const scale = newWidth / width;
    const fixed = about ?? { x: x + width / 2, y: y + height / 2 };
    const corner = { x: fixed.x + (x - fixed.x) * scale, y: fixed.y + (y - fixed.y) * scale };
    setView({ ...corner, width: newWidth, height: height * scale });
  }

  function pan(right, down) {
    const { x, y, width, height } = viewOf(stage);
    setView({ x: x + right, y: y + down, width, height });
  }

  function neighbour(figure, steps) {
    const shown = shownFigures();
    return shown.at((shown.indexOf(figure) + steps) % shown.length) ?? figure;
  }

  const inPixels = ({ clientX, clientY }) =>
    new DOMPoint(clientX, clientY).matrixTransform(stage.firstChild.getScreenCTM().inverse());

  for (const figure of figures) figure.onclick = () => enlarge(figure);
  for (const button of document.querySelectorAll(".close-up")) {
    const figure = document.getElementById(button.dataset.picture);
    button.onclick = () => enlarge(figure, viewOf(button), button.dataset.marks);
  }
  one("#previous").onclick = () => enlarge(neighbour(current, -1));
  one("#next").onclick = () => enlarge(neighbour(current, 1));
  one("#zoom-in").onclick = () => zoom(ZOOM_STEP);
  one("#zoom-out").onclick = () => zoom(1 / ZOOM_STEP);
  one("#zoom-fit").onclick = () => setView(viewOf(current));
  one("#close").onclick = () => viewer.close();
  viewer.onclose = () => {
    if (viewer.open) return; // the event comes late, and the viewer may have been opened again
    one("#controls").append(overlays);
    if (figures.includes(document.activeElement)) current.focus();
  };

  stage.onwheel = (event) => {
    event.preventDefault();
    zoom(ZOOM_PER_WHEEL_PIXEL ** -event.deltaY, inPixels(event));
  };

  // One pointer drags the picture, and two pinch it.
  const pointers = new Map();
  const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
  stage.onpointerdown = (event) => {
    pointers.set(event.pointerId, event);
    stage.setPointerCapture(event.pointerId);
  };
  stage.onlostpointercapture = (event) => pointers.delete(event.pointerId);
  stage.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    const other = [...pointers.values()].find((pointer) => pointer !== before);
    if (other) {
      zoom(distance(event, other) / distance(before, other) || 1, inPixels(other));
    } else {
      pan(inPixels(before).x - inPixels(event).x, inPixels(before).y - inPixels(event).y);
    }
    pointers.set(event.pointerId, event);
  };

  // The keyboard. Each function says whether the key was one of its own.

  function keyInViewer({ key, shiftKey }) {
    if (shiftKey && key in ARROWS) {
      const step = PAN_STEP * viewOf(stage).width;
      pan(ARROWS[key][0] * step, ARROWS[key][1] * step);
      return true;
    }
    const buttons = { ArrowLeft: "previous", ArrowRight: "next", "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "zoom-fit", n: "next-finding" };
    if (key in buttons) one(`#${buttons[key]}`).click();
    return key in buttons;
  }

  function keyOnFigure({ key, target }) {
    if (!figures.includes(target)) return false;
    if (key === "Enter" || key === " ") {
      enlarge(target);
      return true;
    }
    if (key in ARROWS) {
      const columns = getComputedStyle(one("#pictures")).gridTemplateColumns.split(" ").length;
      neighbour(target, ARROWS[key][0] + columns * ARROWS[key][1]).focus();
    }
    return key in ARROWS;
  }

  function keyOfOverlay({ key }) {
    const box = [...overlays.querySelectorAll("input")].find((input) => input.value[0] === key.toLowerCase());
    box?.click();
    return Boolean(box);
  }

  document.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const isHandled = viewer.open ? keyInViewer(event) : keyOnFigure(event);
    if (isHandled || keyOfOverlay(event)) event.preventDefault();
  };
}
