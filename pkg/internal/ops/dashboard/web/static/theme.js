// Runs before the page is drawn, so that it never shows in the other theme.
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
