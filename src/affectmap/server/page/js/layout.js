// The header and footer: view navigation, the model's name and the theme.

import { $, showNotice } from "./dom.js";
import { emit, state, subscribe } from "./state.js";
import { clearStorage, settings } from "./storage.js";

const VIEWS = ["explore", "collection", "rate"];

const darkSchemeQuery = matchMedia("(prefers-color-scheme: dark)");
const getTheme = () => settings.get("theme") ?? (darkSchemeQuery.matches ? "dark" : "light");
const getOtherTheme = () => (getTheme() === "dark" ? "light" : "dark");

function applyTheme() {
  document.documentElement.dataset.theme = getTheme();
  $("#theme").ariaLabel = $("#theme").title = `Use ${getOtherTheme()} colors`;
  emit("theme");
}

function showView() {
  state.view = VIEWS.find((view) => location.hash === `#${view}`) ?? "explore";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${state.view}`;
  }
  for (const element of document.querySelectorAll("[data-views]")) {
    element.hidden = !element.dataset.views.split(" ").includes(state.view);
  }
  emit("view");
}

function showModelName() {
  for (const element of document.querySelectorAll("#model strong, .model-name")) {
    element.textContent = state.about.model_name;
  }
}

async function clearAllData() {
  if (!confirm("Delete all recordings, words and ratings that this browser keeps for the page?")) {
    return;
  }
  await clearStorage();
  location.reload();
}

export function initLayout() {
  $("#notice button").onclick = () => showNotice("");
  $("#theme").onclick = () => {
    settings.set("theme", getOtherTheme());
    applyTheme();
  };
  $("#forget").onclick = clearAllData;
  darkSchemeQuery.onchange = applyTheme;
  addEventListener("hashchange", showView);
  subscribe(["about"], showModelName);
  showModelName();
  applyTheme();
  showView();
}
