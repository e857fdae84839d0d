// What may be done with the Service that a member has under a shared name. All of this is pure.
import type { Origin, Service, Source } from "../service-sharing/public.ts";
import { ANNOTATIONS, CONSENT, LABELS } from "./resources.ts";
import type { Template } from "./service-copy.ts";

/** A `copy` follows the hub. The member's `own` is used as it is. A `refused` one neither gives nor gets endpoints. */
export type Standing = { is: "copy" } | { is: "own" } | { is: "refused"; cause: string };

export const HOW_TO_CONSENT = `annotate it with ${ANNOTATIONS.adopt}=${CONSENT}`;

export function standingOf(template: Template | undefined, service?: Service, origin?: Origin): Standing {
  if (!service || origin === "created") return { is: "copy" };
  const { labels, annotations } = service.metadata;
  const isForeign = !origin && labels?.[LABELS.managed] !== "true";
  if (isForeign && template?.annotations[ANNOTATIONS.conflictResolution] === "abort") {
    const cause = `it has a Service of its own by that name, and ${ANNOTATIONS.conflictResolution} is abort`;
    return { is: "refused", cause };
  }
  if (annotations?.[ANNOTATIONS.adopt] === CONSENT) return { is: "copy" };
  const misfit = template ? misfitOf(template, service) : "cannot be compared while the hub has none";
  if (!misfit) return { is: "own" };
  const cause = `it has a Service of its own by that name, which ${misfit}; to let the hub's replace it, ${HOW_TO_CONSENT}`;
  return { is: "refused", cause };
}

function misfitOf({ spec: hub }: Template, { spec: own = {} }: Service): string | undefined {
  if (own.type === "ExternalName") return "is an ExternalName";
  if (hub.type === "ExternalName") return "is no ExternalName, unlike the hub's";
  const isHeadless = own.clusterIP === "None";
  if (isHeadless !== (hub.clusterIP === "None")) return `is ${isHeadless ? "" : "not "}headless, unlike the hub's`;
  const label = ({ name, port, protocol = "TCP" }: NonNullable<typeof own.ports>[number]) =>
    `${port}/${protocol} ${name ? `named ${name}` : "without a name"}`;
  const missing = hub.ports?.map(label).find((port) => !own.ports?.map(label).includes(port));
  return missing && `lacks the port ${missing}`;
}

/** A member's own Service may have further ports, which nobody has asked to share. */
export function withHubPorts(template: Template | undefined, sources: readonly Source[]): Source[] {
  const names = (template?.spec.ports ?? []).map(({ name = "" }) => name);
  return sources.map(({ content, ...source }) => ({
    ...source,
    content: { ...content, ports: content.ports.filter(({ name = "" }) => names.includes(name)) },
  }));
}
