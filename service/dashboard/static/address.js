// A view's state lives in the page's address, so that a link shows what its sender saw.

const query = () => new URLSearchParams(location.search);

export const get = (key, otherwise = "") => query().get(key) ?? otherwise;
export const all = (key) => query().getAll(key);
export const withPrefix = (prefix) =>
  [...query()].filter(([key]) => key.startsWith(prefix)).map(([key, value]) => [key.slice(prefix.length), value]);

export function set(key, ...values) {
  const address = new URL(location.href);
  address.searchParams.delete(key);
  for (const value of values) if (value !== "") address.searchParams.append(key, value);
  if (address.href !== location.href) history.replaceState(null, "", address);
}
