"""COCO's class names, for `--labels coco`."""

_SPARSE = """N/A,person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,
fire hydrant,N/A,stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,
giraffe,N/A,backpack,umbrella,N/A,N/A,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,
baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,N/A,wine glass,cup,fork,knife,
spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,
potted plant,bed,N/A,dining table,N/A,N/A,toilet,N/A,tv,laptop,mouse,remote,keyboard,cell phone,
microwave,oven,toaster,sink,refrigerator,N/A,book,clock,vase,scissors,teddy bear,hair drier,
toothbrush"""

COCO_91 = tuple(name.strip() for name in _SPARSE.split(","))
"""The names by COCO's category ids, as DETR and RF-DETR number them."""
COCO_80 = tuple(name for name in COCO_91 if name != "N/A")
