import com.google.gson.Gson;
import com.google.protobuf.DescriptorProtos.FileDescriptorProto;
import com.google.protobuf.DescriptorProtos.FileDescriptorSet;
import com.google.protobuf.Descriptors;
import com.google.protobuf.Descriptors.FileDescriptor;
import com.google.protobuf.DynamicMessage;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.util.JsonFormat;
import io.grpc.CallOptions;
import io.grpc.ClientCall;
import io.grpc.ManagedChannel;
import io.grpc.Metadata;
import io.grpc.MethodDescriptor;
import io.grpc.MethodDescriptor.MethodType;
import io.grpc.Status;
import io.grpc.netty.NettyChannelBuilder;
import io.grpc.protobuf.ProtoUtils;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/**
 * Usage: GrpcCall DESCRIPTOR_SET ADDRESS METHOD KEY
 *
 * <p>Makes one call with grpc-java. Reads a request from each line of its input, and prints each
 * reply and then the status, all as JSON.
 */
public class GrpcCall {
  final ManagedChannel channel;
  final BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
  private final Descriptors.MethodDescriptor method;
  private final String key;

  public static void main(String[] arguments) throws Exception {
    GrpcCall client = new GrpcCall(arguments);
    client.start(client.input.lines().toArray(String[]::new)).join();
    System.exit(0);
  }

  GrpcCall(String[] arguments) throws Exception {
    // Each file of the set depends on the one before it, and the last has the service.
    FileDescriptor[] files = {};
    byte[] descriptorSet = Files.readAllBytes(Path.of(arguments[0]));
    for (FileDescriptorProto file : FileDescriptorSet.parseFrom(descriptorSet).getFileList()) {
      files = new FileDescriptor[] {FileDescriptor.buildFrom(file, files)};
    }
    // With retries, shutdown() would hold its GOAWAY back until every call's reply has begun.
    channel = NettyChannelBuilder.forTarget(arguments[1]).usePlaintext().disableRetry().build();
    method = files[0].getServices().get(0).findMethodByName(arguments[2]);
    key = arguments[3];
  }

  /** Starts a call. The result is complete once the call's status has been printed. */
  CompletableFuture<Void> start(String... requests) throws InvalidProtocolBufferException {
    CompletableFuture<Void> ended = new CompletableFuture<>();
    CallOptions options = CallOptions.DEFAULT.withDeadlineAfter(30, TimeUnit.SECONDS);
    ClientCall<DynamicMessage, DynamicMessage> call = channel.newCall(grpcMethod(), options);
    Metadata headers = new Metadata();
    headers.put(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + key);
    call.start(
        new ClientCall.Listener<>() {
          @Override
          public void onMessage(DynamicMessage reply) {
            try {
              System.out.println(JsonFormat.printer().preservingProtoFieldNames().print(reply));
            } catch (InvalidProtocolBufferException error) {
              throw new UncheckedIOException(error);
            }
          }

          @Override
          public void onClose(Status status, Metadata trailers) {
            String message = Objects.toString(status.getDescription(), "");
            int code = status.getCode().value();
            System.out.println(new Gson().toJson(Map.of("code", code, "message", message)));
            ended.complete(null);
          }
        },
        headers);
    call.request(Integer.MAX_VALUE);
    for (String request : requests) {
      DynamicMessage.Builder message = DynamicMessage.newBuilder(method.getInputType());
      JsonFormat.parser().merge(request, message);
      call.sendMessage(message.build());
    }
    call.halfClose();
    return ended;
  }

  private MethodDescriptor<DynamicMessage, DynamicMessage> grpcMethod() {
    return MethodDescriptor.newBuilder(
            ProtoUtils.marshaller(DynamicMessage.getDefaultInstance(method.getInputType())),
            ProtoUtils.marshaller(DynamicMessage.getDefaultInstance(method.getOutputType())))
        .setFullMethodName(method.getService().getFullName() + "/" + method.getName())
        .setType(method.isClientStreaming() ? MethodType.BIDI_STREAMING : MethodType.UNARY)
        .build();
  }
}
