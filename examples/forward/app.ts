// Warnings go to Slack, and a new image starts a Step Function: `cdk deploy --app "node app.ts"`.
import { App } from "aws-cdk-lib";
import { Forwarding } from "./stack.ts";

new Forwarding(new App(), "outboard");
