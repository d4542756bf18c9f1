import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.logging.Level;
import java.util.logging.Logger;

/**
 * Usage: GrpcShutdown DESCRIPTOR_SET ADDRESS METHOD KEY
 *
 * <p>Starts a call for each line of its input, and shuts the channel down at the input's end. Prints
 * "shut down" once it has notified the server, and then what GrpcCall prints for each call.
 */
public class GrpcShutdown {
  private static final Logger FRAMES = Logger.getLogger("io.grpc.netty.NettyClientHandler");

  public static void main(String[] arguments) throws Exception {
    // shutdown() returns before GOAWAY is sent, and only the log says when that happens.
    CountDownLatch goAway = new CountDownLatch(1);
    FRAMES.setLevel(Level.FINE);
    FRAMES.setFilter(
        record -> {
          if (record.getMessage().contains("OUTBOUND GO_AWAY")) {
            goAway.countDown();
          }
          return false;
        });

    GrpcCall client = new GrpcCall(arguments);
    List<CompletableFuture<Void>> calls = new ArrayList<>();
    for (String line = client.input.readLine(); line != null; line = client.input.readLine()) {
      calls.add(client.start(line));
    }
    client.channel.shutdown();
    System.out.println(goAway.await(30, TimeUnit.SECONDS) ? "shut down" : "sent no GOAWAY");
    calls.forEach(CompletableFuture::join);
    System.exit(client.channel.awaitTermination(30, TimeUnit.SECONDS) ? 0 : 1);
  }
}
