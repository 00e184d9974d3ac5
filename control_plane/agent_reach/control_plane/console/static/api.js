// Talks to the control plane. The session lives as long as the tab, and travels in a header.

export async function api(method, path, body) {
  const response = await fetch(`api/${path}`, {
    method,
    headers: { authorization: `Bearer ${sessionStorage.session ?? ""}`, "content-type": "application/json" },
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error("The control plane does not answer. Check that it is running.");
  });
  const answer = await response.json();
  if (response.ok) return answer;
  if (response.status === 401 && isSignedIn()) signOut();
  throw Object.assign(new Error(answer.detail), { status: response.status });
}

export const get = (path, query = {}) => api("GET", `${path}?${new URLSearchParams(query)}`);

export const isSignedIn = () => Boolean(sessionStorage.session);

export async function signIn(credential) {
  sessionStorage.session = (await api("POST", "session", credential)).session;
}

// A session that merely ran out keeps the policy draft. One that is left must not show it to the next person.
export function leave() {
  delete sessionStorage.draft;
  signOut();
}

function signOut() {
  delete sessionStorage.session;
  dispatchEvent(new Event("signedout"));
}
