// DOM helpers. Strings only ever become text nodes, so a name can never act as markup.

export const $ = (selector) => document.querySelector(selector);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name.startsWith("aria-") || value !== false) element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

/** Create an HTML element. An attribute that is `false` is omitted, except for `aria-*`. */
export const html = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  populateElement(
    document.createElementNS("http://www.w3.org/2000/svg", tag),
    attributes,
    children,
  );

/** Run `update`, then focus the element in `parent` with the previously focused `data-key`. */
export function preserveFocus(parent, update) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  update();
  if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/**
 * Replace the children that differ, so that rendering does not cancel a click in progress.
 * An equal child keeps its old handlers, which must therefore depend on its markup alone.
 */
export function updateChildren(parent, children) {
  const oldChildren = [...parent.children];
  preserveFocus(parent, () => {
    children.forEach((child, index) => {
      if (!oldChildren[index]) parent.append(child);
      else if (!oldChildren[index].isEqualNode(child)) oldChildren[index].replaceWith(child);
    });
    for (const child of oldChildren.slice(children.length)) child.remove();
  });
}

/** Set an element's text only if it differs, since a live region announces every assignment. */
export function setText(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

/** Show `text` until it is dismissed or replaced. An empty string hides the notice. */
export function showNotice(text) {
  $("#notice").hidden = !text;
  $("#notice p").textContent = text;
}

/** Add a line to the notice without replacing one that the user may not have read. */
export function appendNotice(text) {
  const lines = $("#notice p").textContent.split("\n").filter(Boolean);
  if (!lines.includes(text)) showNotice([...lines, text].join("\n"));
}

/** Call `handleFiles` with the files of a file input, which can then take the same files again. */
export function onFilesChosen(selector, handleFiles) {
  $(selector).onchange = ({ target }) => {
    const files = [...target.files];
    target.value = "";
    if (files.length) handleFiles(files);
  };
}

export function downloadBlob(blob, fileName) {
  const link = html("a", { href: URL.createObjectURL(blob), download: fileName });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
