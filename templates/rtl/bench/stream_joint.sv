// Sits in a stream, between its writer and its reader. Joined, it is a plain connection that can pause.
// Cut, it drains the writer and feeds the reader, from a file or from cocotb, so one build serves every bench.
// A joined one that has a feed gives the reader that first.
module stream_joint #(
    parameter int WIDTH = 8
) (
    input logic        clk,
    input logic        rst,
    input logic        opening,  // for one cycle of the reset
    input logic        closing,  // for one cycle, which a reset follows
    input logic [31:0] cycle,
    input int          number,   // names its files

    input  logic [WIDTH-1:0] written_tdata,
    input  logic             written_tvalid,
    output logic             written_tready,
    output logic [WIDTH-1:0] read_tdata,
    output logic             read_tvalid,
    input  logic             read_tready,

    output logic unfinished,  // beats are still due
    output logic progressing  // and one of them moves
);

  // cocotb sets these before `opening`. Chances are for each cycle, in 65,536ths.
  logic joined  /*verilator public_flat_rw*/;
  logic source_by_cocotb  /*verilator public_flat_rw*/, sink_by_cocotb  /*verilator public_flat_rw*/;
  logic [31:0] due_written  /*verilator public_flat_rw*/, due_read  /*verilator public_flat_rw*/;
  logic [31:0] feed_from  /*verilator public_flat_rw*/;
  logic [15:0] feed_stops  /*verilator public_flat_rw*/, feed_resumes  /*verilator public_flat_rw*/;
  logic [15:0] drain_stops  /*verilator public_flat_rw*/, drain_resumes  /*verilator public_flat_rw*/;
  logic [63:0] dice  /*verilator public_flat_rw*/;

  // For cocotbext-axi.
  logic [WIDTH-1:0] source_tdata  /*verilator public_flat_rw*/, sink_tdata  /*verilator public_flat_rd*/;
  logic source_tvalid  /*verilator public_flat_rw*/, source_tready  /*verilator public_flat_rd*/;
  logic sink_tvalid  /*verilator public_flat_rd*/, sink_tready  /*verilator public_flat_rw*/;

  localparam int PADDED = (WIDTH + 31) / 32 * 32;

  // Kernels see only registers, so a write from cocotb does not make Verilator evaluate them again.
  logic through, feeding, draining, holding;
  logic [WIDTH-1:0] held;
  assign read_tdata = through ? written_tdata : held;
  assign read_tvalid = feeding && (through ? written_tvalid : holding);
  assign written_tready = through ? feeding && read_tready : draining && (sink_tready || !sink_by_cocotb);
  assign source_tready = !rst && (!holding || (feeding && read_tready));
  assign sink_tdata = written_tdata;
  assign sink_tvalid = !rst && draining && written_tvalid;

  logic [31:0] written_count, read_count;
  int feed_file = 0, written_file = 0, read_file = 0;
  logic [PADDED-1:0] next;
  always @(posedge clk)
    if (rst) begin
      if (opening) begin
        feed_file <= due_read != 0 && !source_by_cocotb ? $fopen($sformatf("%0d.feed", number), "rb") : 0;
        written_file <= $fopen($sformatf("%0d.written", number), "wb");
        read_file <= due_read != 0 ? $fopen($sformatf("%0d.read", number), "wb") : 0;
      end
      through  <= joined && due_read == 0;
      feeding  <= feed_from == 0;
      draining <= !joined;
      holding  <= 0;
    end else begin
      dice <= dice * 64'd6364136223846793005 + 64'd1442695040888963407;
      // A beat that has been offered stays until it is taken.
      if (cycle < feed_from) feeding <= 0;
      else if (!feeding) feeding <= dice[63:48] <= feed_resumes;
      else if (!read_tvalid || read_tready) feeding <= dice[63:48] >= feed_stops;
      if (!joined) draining <= draining ? dice[47:32] >= drain_stops : dice[47:32] <= drain_resumes;
      else if (read_count == due_read) through <= 1;
      if (source_tready) begin
        if (feed_file != 0) begin
          holding <= $fread(next, feed_file) != 0;
          held <= WIDTH'(next);
        end else begin
          holding <= source_by_cocotb && source_tvalid;
          held <= source_tdata;
        end
      end
    end

  stream_log #(WIDTH) written_log (
      .*,
      .file(written_file),
      .tdata(written_tdata),
      .tvalid(written_tvalid),
      .tready(written_tready),
      .count(written_count)
  );
  stream_log #(WIDTH) read_log (
      .*,
      .file(read_file),
      .tdata(read_tdata),
      .tvalid(read_tvalid),
      .tready(read_tready),
      .count(read_count)
  );

  always_ff @(posedge clk) begin
    unfinished <= written_count < due_written || read_count < due_read;
    progressing <= (written_tvalid && written_tready && written_count < due_written) ||
                   (read_tvalid && read_tready && read_count < due_read);
  end

endmodule
