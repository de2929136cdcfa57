import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.Unpooled;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.ChannelInitializer;
import io.netty.channel.ChannelOption;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.socket.SocketChannel;
import io.netty.channel.socket.nio.NioServerSocketChannel;
import io.netty.handler.timeout.IdleState;
import io.netty.handler.timeout.IdleStateEvent;
import io.netty.handler.timeout.IdleStateHandler;
import io.netty.util.ReferenceCountUtil;
import java.util.concurrent.TimeUnit;

/** A server that pings with IdleStateHandler. Takes a port, and the interval and timeout in ms. */
public class NettyHeartbeat extends ChannelInboundHandlerAdapter {
    static final ByteBuf PING =
        Unpooled.unreleasableBuffer(Unpooled.directBuffer().writeBytes("ping\r\n".getBytes()));
    // The first pings on each connection come quickly, so that the JIT has finished when we measure.
    static final int WARM_UP_PINGS = 30, WARM_UP_INTERVAL = 50;
    static long interval, timeout;

    int pings;

    static IdleStateHandler idle(long writerIdle) {
        return new IdleStateHandler(timeout, writerIdle, 0, TimeUnit.MILLISECONDS);
    }

    @Override
    public void channelRead(ChannelHandlerContext context, Object message) {
        ReferenceCountUtil.release(message);
    }

    @Override
    public void userEventTriggered(ChannelHandlerContext context, Object event) {
        if (((IdleStateEvent) event).state() == IdleState.READER_IDLE) {
            context.close();
            return;
        }
        context.writeAndFlush(PING.duplicate());
        if (++pings == WARM_UP_PINGS) {
            context.pipeline().replace("idle", "idle", idle(interval));
        }
    }

    public static void main(String[] args) throws Exception {
        interval = Long.parseLong(args[1]);
        timeout = Long.parseLong(args[2]);
        new ServerBootstrap()
            .group(new NioEventLoopGroup(1))
            .channel(NioServerSocketChannel.class)
            .option(ChannelOption.SO_BACKLOG, 4096)
            .childHandler(new ChannelInitializer<SocketChannel>() {
                @Override
                protected void initChannel(SocketChannel channel) {
                    channel.pipeline().addLast("idle", idle(WARM_UP_INTERVAL));
                    channel.pipeline().addLast(new NettyHeartbeat());
                }
            })
            .bind("127.0.0.1", Integer.parseInt(args[0]))
            .sync();
    }
}
