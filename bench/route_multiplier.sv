// A Xilinx DSP multiplies 25 or 27 bits by 18 at once, where an ECP5 would need two multipliers and an adder.
// This leaves that adder out. Its product is wrong, but it has the ports and the delay of one multiplier.
(* techmap_celltype = "$mul" *)
module long_multiplier (A, B, Y);
  parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 1, B_WIDTH = 1, Y_WIDTH = 1;
  input [A_WIDTH-1:0] A;
  input [B_WIDTH-1:0] B;
  output [Y_WIDTH-1:0] Y;

  localparam LONG = A_WIDTH > B_WIDTH ? A_WIDTH : B_WIDTH, SHORT = A_WIDTH + B_WIDTH - LONG;
  wire _TECHMAP_FAIL_ = LONG <= 18;
  wire [LONG-1:0] long_factor = A_WIDTH > B_WIDTH ? A : B;
  wire [SHORT-1:0] short_factor = A_WIDTH > B_WIDTH ? B : A;
  wire [17:0] top = long_factor >> (LONG - 18), bottom = long_factor;
  wire [SHORT+17:0] high = top * short_factor, low = bottom * short_factor;
  assign Y = high << (LONG - 18) | low & ((1 << (LONG - 18)) - 1);
endmodule
