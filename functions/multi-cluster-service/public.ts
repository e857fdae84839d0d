// What other controllers may use of this one: the core, on which another API for sharing Services can be built.
export {
  type Api,
  json,
  PODS,
  refOf,
  SERVICES,
  type Service,
  type ServiceRef,
  SLICES,
  type Slice,
  serviceKey,
  union,
} from "./core/api.ts";
export { deleteCopies, deleteEach, removalStep } from "./core/cli.ts";
export { declarationOf, sliceWatch } from "./core/declaration.ts";
export { collect, dispatch } from "./core/endpoints.ts";
export { type Member, Refused } from "./core/member.ts";
export { ORIGIN, originMark, overlay, PREFER, portable, type Strings } from "./core/metadata.ts";
export { isPending, type Pass } from "./core/pass.ts";
export { commonSettings, membersOf, namespaceRefusal, type Settings } from "./core/settings.ts";
export {
  hintsFor,
  isSealed,
  MANAGED_BY,
  routed,
  SERVICE_NAME,
  type SliceMarks,
  SOURCE_CLUSTER,
  type Source,
  sourcesIn,
} from "./core/slices.ts";
export { Store } from "./core/store.ts";
export { trafficWarnings } from "./core/warnings.ts";
