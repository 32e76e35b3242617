// Light or dark: as the system has it, unless the user has chosen the other.

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem('theme') ?? 'system';
}

export function toggleTheme() {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const other = (localStorage.getItem('theme') ?? system) === 'dark' ? 'light' : 'dark';
  if (other === system) {
    localStorage.removeItem('theme');
  } else {
    localStorage.setItem('theme', other);
  }
  applyTheme();
}
