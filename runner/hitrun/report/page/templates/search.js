// An item has `data-kinds`, which the menu chooses by. A group has `data-group`, with words that its items share.
"use strict";
{
  const MOST_OPENED = 300; // Laying out thousands of rows at each key would make typing slow.
  const search = document.getElementById("search");
  const [input, menu, count] = search.children;
  const wasOpen = new Map();
  let items, timer;

  function indexed(element) {
    const groups = [];
    for (let above = element; (above = above.parentElement.closest("[data-group], section")); ) groups.push(above);
    const words = [...groups.map((group) => group.dataset.group ?? ""), element.textContent];
    return { element, groups, kinds: element.dataset.kinds.split(" "), text: words.join(" ").toLowerCase() };
  }

  function show(element, isShown) {
    if (element.hidden !== !isShown) element.toggleAttribute("hidden", !isShown);
  }

  function filter() {
    items ??= Array.from(document.querySelectorAll("[data-kinds]"), indexed);
    // A row has only the case's name, and its group has the spec, so an id is sought in two parts.
    const words = input.value.toLowerCase().split(/\s+|::/).filter(Boolean);
    const kinds = menu.value.split(" ").filter(Boolean);
    const isFiltered = words.length + kinds.length > 0;
    const matchesIn = new Map();
    let matches = 0;
    for (const item of items) {
      const isOfKind = !kinds.length || kinds.some((kind) => item.kinds.includes(kind));
      const isMatch = isOfKind && words.every((word) => item.text.includes(word));
      show(item.element, isMatch);
      if (!isMatch) continue;
      matches += 1;
      for (const group of item.groups) matchesIn.set(group, (matchesIn.get(group) ?? 0) + 1);
    }
    for (const group of document.querySelectorAll("main section, [data-group]")) {
      show(group, !isFiltered || matchesIn.has(group));
    }
    unfold(isFiltered ? matchesIn : new Map());
    count.value = isFiltered ? `${matches} ${matches === 1 ? "match" : "matches"}` : "";
  }

  // Opens the groups with matches, and puts the others back as the reader had them.
  function unfold(matchesIn) {
    for (const [group, open] of wasOpen) group.open = open;
    wasOpen.clear();
    let room = MOST_OPENED;
    for (const [group, matches] of matchesIn) {
      if (group.tagName !== "DETAILS" || matches > room) continue;
      room -= matches;
      wasOpen.set(group, group.open);
      group.open = true;
    }
  }

  search.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(filter, 120);
  });
  // A link must not lead to something that the search hides.
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || !document.getElementById(link.hash.slice(1))?.closest("[hidden]")) return;
    input.value = menu.value = "";
    filter();
  });
  search.hidden = false;
}
