// The search, and links to cases.
//
// An element with `data-case` shows a case: the one that the attribute names, or else the one of its first link.
// One element of each case has `data-kinds`, which the menu chooses by. A case is found by its id, by `data-words`,
// by the text of each `.said` and by the `data-group` of the groups around it, and so never by the page's own labels.
"use strict";
{
  const MOST_OPENED = 300; // Laying out thousands of rows at each key would make typing slow.
  const search = document.getElementById("search");
  const [input, menu, count] = search.children;
  const wasOpen = new Map();
  let cases, timer;

  const plain = (words) => words.toLowerCase().replace(/\s+/g, " ").trim();
  const idIn = (link) => decodeURIComponent(link.hash.slice(1));

  function indexed() {
    const byId = new Map();
    for (const element of document.querySelectorAll("[data-case]")) {
      const id = element.dataset.case || idIn(element.querySelector("a[href^='#']"));
      if (!byId.has(id)) byId.set(id, { items: [], kinds: [], text: plain(id) });
      const groups = [];
      for (let above = element; (above = above.parentElement.closest("[data-group], section")); ) groups.push(above);
      const said = Array.from(element.querySelectorAll(".said"), (each) => each.textContent);
      const words = [element.dataset.words, ...said, ...groups.map((group) => group.dataset.group)];
      const found = byId.get(id);
      found.items.push({ element, groups });
      found.kinds.push(...(element.dataset.kinds?.split(" ") ?? []));
      found.text += ["", ...words.filter(Boolean).map(plain)].join("\n");
    }
    return [...byId.values()];
  }

  // The cases that have the whole phrase, or if there is none, those that have each word.
  function matching(phrase, kinds) {
    const has = (each, words) =>
      each.text.includes(words) || each.kinds.some((kind) => kind.replace("_", " ").startsWith(words));
    const chosen = cases.filter((each) => !kinds.length || kinds.some((kind) => each.kinds.includes(kind)));
    const whole = chosen.filter((each) => has(each, phrase));
    return whole.length ? whole : chosen.filter((each) => phrase.split(" ").every((word) => has(each, word)));
  }

  function show(element, isShown) {
    if (element.hidden !== !isShown) element.toggleAttribute("hidden", !isShown);
  }

  function filter() {
    const phrase = plain(input.value);
    const kinds = menu.value.split(" ").filter(Boolean);
    const isFiltered = Boolean(phrase || kinds.length);
    if (!isFiltered && !cases) return;
    cases ??= indexed();
    const matches = new Set(matching(phrase, kinds));
    const matchesIn = new Map();
    for (const each of cases) {
      for (const { element, groups } of each.items) {
        show(element, matches.has(each));
        if (matches.has(each)) for (const group of groups) matchesIn.set(group, (matchesIn.get(group) ?? 0) + 1);
      }
    }
    for (const group of document.querySelectorAll("main section, [data-group]")) {
      show(group, !isFiltered || matchesIn.has(group));
    }
    unfold(isFiltered ? matchesIn : new Map());
    // A plot or a pass rate of all the repeats of a case has no kind, and is no further case.
    const total = [...matches].filter((each) => each.kinds.length).length;
    count.value = isFiltered ? `${total} ${total === 1 ? "case" : "cases"}` : "";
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

  // The search is kept in the browser's history, so the address stays a plain link to a case.
  function remember() {
    history.replaceState([input.value, menu.value], "");
  }

  function searchFor(words, kinds) {
    [input.value, menu.value] = [words, kinds];
    filter();
  }

  // Unfolds what the address names, and gives that element.
  function unfoldTarget() {
    const target = document.getElementById(idIn(location));
    for (let above = target; (above = above?.parentElement.closest("details")); ) {
      above.open = true;
      wasOpen.delete(above);
    }
    target?.closest("tr[data-case]")?.querySelector("details")?.toggleAttribute("open", true);
    return target;
  }

  function followLink() {
    const target = unfoldTarget();
    if (target?.id === "known") searchFor("", "known_failure");
    else if (target?.closest("[hidden]") || target?.matches("section")) searchFor("", "");
    if (location.hash && !target) count.value = `This run has no case ${idIn(location)}`;
    target?.scrollIntoView();
    remember();
  }

  function arrive() {
    if (!history.state) return followLink();
    searchFor(...history.state);
    unfoldTarget();
  }

  search.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(filter, 120);
    remember();
  });
  addEventListener("popstate", arrive);
  // A link to the present address adds no step to the history.
  document.addEventListener("click", (event) => {
    if (event.target.closest("a")?.href === location.href) followLink();
  });
  search.hidden = false;
  arrive();
}
