// Who is signed in, for which tenant, and what their key may do.

import { caller, get, withQuery } from "./api.js";
import { h } from "./dom.js";

// Kept for this tab alone. It is never a cookie, so no other site can make the browser send it.
const KEY_ITEM = "earmark.key";

/** `tenantId` is null until an operator has chosen one. */
export const session = { tenantId: null, operator: false, permissions: [] };

export const may = (...permissions) => permissions.some((name) => session.permissions.includes(name));

/** The tenant that every request is for, as the API named it. It is never cut short. */
export const tenantName = (words) =>
  session.tenantId && h("p.tenant", `${words} `, h("strong", session.tenantId));

export const storedKey = () => sessionStorage.getItem(KEY_ITEM);

/** It is in the address, before the fragment, so that every link that is copied from the console has it. */
export const tenantInAddress = () => new URLSearchParams(location.search).get("tenant")?.trim() || null;

export const addressFor = (tenant, view) => withQuery(location.pathname, { tenant }) + view;

export async function signIn(key) {
  Object.assign(caller, { key, tenant: null });
  try {
    Object.assign(session, await get("console/key"), { operator: false });
  } catch (error) {
    // Only an operator key is asked to name a tenant.
    if (error.code !== "tenant_required") throw error;
    caller.tenant = tenantInAddress();
    const holder = caller.tenant ? await get("console/key") : { tenantId: null, permissions: [] };
    Object.assign(session, holder, { operator: true });
  }
  sessionStorage.setItem(KEY_ITEM, key);
}

export function signOut() {
  sessionStorage.removeItem(KEY_ITEM);
  caller.key = null;
}
