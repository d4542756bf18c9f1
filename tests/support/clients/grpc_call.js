// Usage: node grpc_call.js DESCRIPTOR_SET ADDRESS METHOD KEY
//
// Makes one call with grpc-js. Reads a request from each line of its input, and prints each reply
// and then the status, all as JSON.
const fs = require("node:fs");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const [descriptorSet, address, method, key] = process.argv.slice(2);
const definition = loader.loadFileDescriptorSetFromBuffer(fs.readFileSync(descriptorSet), {
  bytes: String,
  longs: String,
});
const { GRPCInferenceService } = grpc.loadPackageDefinition(definition).inference;
const client = new GRPCInferenceService(address, grpc.credentials.createInsecure());

const headers = new grpc.Metadata();
headers.set("authorization", `Bearer ${key}`);
const options = { deadline: Date.now() + 30_000 };
const requests = fs.readFileSync(0, "utf8").trim().split("\n").map((line) => JSON.parse(line));

// From a descriptor set, the loader reads a map as a list, which is not protobuf's JSON.
const withoutMaps = (name, value) => (name === "parameters" ? undefined : value);
const print = (value) => console.log(JSON.stringify(value, withoutMaps));

let call;
if (client[method].requestStream) {
  call = client[method](headers, options);
  call.on("data", print);
  call.on("error", () => {}); // the status says the same
  requests.forEach((request) => call.write(request));
  call.end();
} else {
  call = client[method](requests[0], headers, options, (error, reply) => error || print(reply));
}
// The status can come before a stream's last replies have been read.
call.on("status", ({ code, details }) => {
  process.once("beforeExit", () => print({ code, message: details }));
  client.close();
});
