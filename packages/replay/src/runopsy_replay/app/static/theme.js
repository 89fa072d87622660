// Before anything is drawn, so that a page never flashes in the other theme.
document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
